"""examples/triton_gemm.py, through Triton's interpreter and its compiler, neither of which needs a GPU."""

import contextlib
import os
import random
import subprocess
import sys

import pytest

from farm.kernels.devices import device_here
from farm.kernels.plugins import plugins_loaded
from registry import Target, Unsupported
from registry.implementations import select
from tests.checks import checked_call, only_case
from tests.command_line import ROOT

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")

PLUGIN = ROOT / "examples" / "triton_gemm.py"
LINES = (
    "gemm -m 70 -n 33 -k 45",
    "gemmfp16 -m 17 -n 130 -k 70 -u 1",
    "rocblas-bench -f gemm -r s --transposeB T -m 40 -n 9 -k 20 --lda 41 --ldb 11 --ldc 43",
    """aten::mm "[[1, 50], [50, 70]]" "['float', 'float']" "[[50, 1], [1, 50]]" "['', '']" """,
)


def check_some_tiles(target, device):
    """Gives how many configs passed the numerics check. One that fails raises."""
    passed, draw = 0, random.Random(0)
    with plugins_loaded([str(PLUGIN)]):
        for case in map(only_case, LINES):
            space = select(case, target, "triton")[0].space_for(case, target)
            for _ in range(6):
                with contextlib.suppress(Unsupported):
                    config = {knob: draw.choice(values) for knob, values in space.items()}
                    checked_call(case, select(case, target, "triton", config)[1], device=device)
                    passed += 1
    return passed


def test_tiles_are_right_in_the_interpreter():
    """In a process of its own, since Triton reads TRITON_INTERPRET when it is first imported."""
    program = "from tests.test_triton_example import *; print(check_some_tiles(Target('cpu', 'any'), 'cpu'))"
    env = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 20


@pytest.mark.gpu
def test_tiles_are_right_on_a_gpu():
    assert check_some_tiles(device_here("gpu")[0], "cuda") >= 12


@pytest.mark.parametrize(
    "line", ["gemm -m 8 -n 8 -k 8 -A 2", "gemm -m 8 -n 8 -k 8 -B 1", "gemm -m 8 -n 8 -k 8 -b 2"]
)
def test_it_declines_what_it_does_not_compute(line):
    with plugins_loaded([str(PLUGIN)]), pytest.raises(Unsupported, match="does not take this case"):
        select(only_case(line), Target("cuda", "sm_90"), "triton")


@pytest.mark.parametrize(("backend", "architecture", "lanes"), [("cuda", 90, 32), ("hip", "gfx942", 64)])
def test_it_compiles_to_a_gpus_matrix_instructions(backend, architecture, lanes, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with plugins_loaded([str(PLUGIN)]):
        entry, _ = select(only_case(LINES[1]), Target("cuda", "sm_90"), "triton")
        kernel = entry.builder.__globals__["product"]
        constants = {"K": 256, "ROWS": 64, "COLUMNS": 64, "DEPTH": 32}
        types = dict.fromkeys(kernel.arg_names, "i32") | dict.fromkeys("aby", "*fp16")
        source = triton.compiler.ASTSource(kernel, types | dict.fromkeys(constants, "constexpr"), constants)
        code = triton.compile(source, GPUTarget(backend, architecture, lanes)).asm
    assert "mma" in code["ptx"] if backend == "cuda" else "mfma" in code["amdgcn"]
