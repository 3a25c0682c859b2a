import signal

import pytest
import torch

from farm.core import status
from farm.core.checks import Mismatch
from farm.kernels.backend import CompileError
from registry import Target, Unsupported
from tests.compilers import checked, compiled, needs_iree, write_script

pytestmark = [pytest.mark.slow, needs_iree]

GEMM = "gemm -m 50 -n 70 -k 24"
CONV = "conv -n 2 -c 4 -H 9 -W 9 -k 6 -y 3 -x 3 -p 1 -q 1"
NHWC = "-I NHWC -f NHWC -O NHWC"


@pytest.mark.parametrize(
    "command",
    [
        "gemmbfp16 -m 8 -n 12 -k 16 -u 1",
        f"{CONV} {NHWC} -u 2 -v 2 -F 2",
        "bnorm -n 4 -c 3 -H 5 -W 5 -m 1 -F 1 -s 1 -r 1",
        "bnormfp16 -n 4 -c 3 -H 5 -W 5 -m 1 -F 2 -r 1",
        "layernorm --input 4x6x16 -o 2 -m 1 -F 2",
        """aten::silu_backward "[[5], [5]]" "['float', 'float']" "[[1], [1]]" "['', '']" """,
        """aten::add "[[4, 6], [4, 6], []]" "['double', 'double', 'Scalar']" "[[8, 1], [0, 1], []]" "['', '', '2']" """,
    ],
)
def test_kernels_are_right_whatever_their_dtype_and_layout(command):
    assert checked("iree", command)


@pytest.mark.parametrize(
    ("command", "knobs"),
    [
        (GEMM, {"tile": "6x64", "block": "96x64", "unroll": 4}),
        ("gemmbfp16 -m 50 -n 70 -k 24", {"data_tiling": True}),
        ("conv -n 1 -c 8 -H 14 -W 14 -k 32 -y 3 -x 3 -F 1", {"tile": "4x64"}),
        (f"{CONV} {NHWC} -F 4", {"rewrite": "matmul", "tile": "6x16"}),
    ],
)
def test_knobs_change_the_binary_and_not_the_answer(command, knobs):
    assert checked("iree", command, knobs=knobs) != checked("iree", command)


def test_a_knob_without_effect_gives_the_same_binary():
    assert checked("iree", f"{CONV} -F 1", knobs={"rewrite": "forward"}) == checked("iree", f"{CONV} -F 1")


HALF_BATCH_NORM = (
    'aten::native_batch_norm "[[8, 2, 56, 56], [2], [2], [], [], [], [], []]" '
    f'''"{["c10::Half"] * 3 + ["", ""] + ["Scalar"] * 3}" '''
    '"[[6272, 3136, 56, 1], [1], [1], [], [], [], [], []]" '
    f'''"{[""] * 5 + ["True", "0.1", "1e-05"]}"'''
)


@pytest.mark.parametrize("command", ["layernormfp16 --input 4x16384 -o 1 -m 1 -F 1", HALF_BATCH_NORM])
def test_sums_in_half_precision_are_a_mismatch_which_widening_cures(command):
    with pytest.raises(Mismatch):
        checked("iree", command)
    assert checked("iree", command, knobs={"rewrite": "float32"})


@pytest.mark.parametrize("target", ["rocm:gfx942", "rocm:gfx90a", "cuda:sm_80"])
def test_absent_gpus_get_their_own_code(target, tmp_path):
    kind, architecture = target.split(":")
    compiled("iree", "gemmfp16 -m 64 -n 64 -k 64", tmp_path, target=Target(kind, architecture))
    assert architecture.encode() in (tmp_path / "module.vmfb").read_bytes()


@pytest.mark.parametrize(
    "target", [Target("cuda", "sm_50"), Target("rocm", "gfx123"), Target("cpu", "s390x-z")]
)
def test_a_device_that_iree_lacks_is_unsupported(target, tmp_path):
    with pytest.raises(Unsupported, match=target.arch):
        compiled("iree", GEMM, tmp_path, target=target)


def test_an_output_of_another_shape_is_refused_before_its_bytes_are_misread(tmp_path):
    with pytest.raises(Mismatch, match=r"shape \(70, 50\)"):
        compiled("iree", GEMM, tmp_path, function=lambda a, b: (a @ b).T)


def test_a_function_that_cannot_be_exported_says_why(tmp_path):
    with pytest.raises(CompileError, match="the export to IREE failed"):
        compiled("iree", GEMM, tmp_path, function=lambda a, b: a @ b if a.sum() > 0 else -a @ b)


@pytest.mark.parametrize(
    ("script", "row_status", "words"),
    [
        (
            "echo 'x.mlir:1:1: error: too many registers' >&2; exit 1",
            status.ERROR,
            "failed: too many registers",
        ),
        (f"kill -{int(signal.SIGSEGV)} $$", status.CRASH, "died of SIGSEGV"),
    ],
)
def test_a_failing_compiler_gives_its_diagnostic(script, row_status, words, tmp_path, monkeypatch):
    write_script(tmp_path / "iree-compile", script)
    monkeypatch.setenv("IREE_TOOL_PATH", str(tmp_path))
    with pytest.raises(CompileError, match=words) as raised:
        compiled("iree", "gemm -m 3 -n 5 -k 7", tmp_path)
    assert raised.value.status == row_status


@pytest.mark.gpu
def test_a_kernel_runs_on_the_gpu_or_the_gpu_is_named_as_unsupported():
    from farm.kernels.devices import device_here

    try:
        assert checked("iree", GEMM, "cuda", target=device_here("gpu")[0])
    except Unsupported as refusal:
        assert device_here("gpu")[0].arch in str(refusal) or "driver" in str(refusal)
    torch.cuda.synchronize()
