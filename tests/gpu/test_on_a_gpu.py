"""The code that only a GPU runs. `test_rehearsal.py` runs these on the rehearsal device."""

import contextlib
import itertools
import os
import time

import pytest
import torch

import farm as api
from farm.core.checks import Mismatch
from farm.core.settings import Settings
from farm.kernels.backend import Program
from farm.kernels.backends.inductor.pipeline import Inductor
from farm.kernels.devices.gpu.device import Gpu
from farm.measure import ceilings
from farm.measure.failures import failure_columns
from registry import Unsupported, ops, parse_command
from registry.implementations import implementations, select
from tests import rehearsal
from tests.checks import checked_call, only_case
from tests.command_line import ROOT, farm
from tests.faults import gemm, write_list

pytestmark = pytest.mark.gpu
on_hardware = pytest.mark.skipif(rehearsal.VENDOR_VARIABLE in os.environ, reason="needs a real GPU")


@pytest.fixture(scope="module")
def gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)  # as Ray arranges for a worker
        device = Gpu(Settings(threads=torch.get_num_threads()))
    device.pin_settings()
    yield device
    torch.set_grad_enabled(True)


def checked(gpu, signature, function=None):
    return checked_call(signature, function or select(signature, gpu.target)[1], device=gpu.torch_device)


@pytest.mark.parametrize("op", [op for op in ops() if op.examples], ids=lambda op: op.name)
def test_every_example_is_right_or_unsupported(gpu, op):
    outcomes = {}
    # Autograd's engine asks for a real device.
    lines = [line for line in op.examples if "--backward" not in line or "rehearsal" not in gpu.target.arch]
    for signature in (each for line in lines for each in parse_command(line)):
        try:
            checked(gpu, signature)
        except Exception as error:
            outcomes[signature.command()] = failure_columns(error)
    assert {line: each["message"] for line, each in outcomes.items() if each["status"] != "unsupported"} == {}
    assert len(outcomes) < len(op.examples)


@pytest.mark.parametrize(
    "line", ["gemm -m 1024 -n 1024 -k 1024", "convfp16 -n 16 -c 64 -H 56 -W 56 -k 64 -F 1"]
)
def test_projection_accepts_the_right_answer_and_not_one_wrong_element(gpu, line):
    signature = only_case(line)
    right = select(signature, gpu.target)[1]

    def wrong(*inputs):
        y = right(*inputs)
        y[(3,) * y.dim()] += y.float().std()
        return y

    assert checked(gpu, signature).acceptance.method == "projection"
    with pytest.raises(Mismatch):
        checked(gpu, signature, wrong)


@on_hardware
def test_tf32_does_not_pass_for_float32(gpu):
    if not gpu.has_tf32:
        pytest.skip("this GPU has no TF32")

    def in_tf32(a, b):
        torch.set_float32_matmul_precision("high")
        y = a @ b
        gpu.pin_settings()
        return y

    with pytest.raises(Mismatch):
        checked(gpu, only_case("gemm -m 512 -n 512 -k 512"), in_tf32)


@on_hardware
def test_the_hosts_time_is_not_counted_unless_the_call_waits_for_the_device(gpu):
    x = torch.zeros(1024, device=gpu.torch_device)
    x.add_(1).sum().item()
    timer = gpu.timer("cold")
    seconds = timer.time(lambda: (time.sleep(0.002), x.add_(1)), 1).seconds
    assert 0 < seconds < 0.002 and (timer.name, timer.cache_state) == ("device_events", "cold")
    timer.time(lambda: x.sum().item(), 1)
    assert timer.name == "device_events_with_launch"


@on_hardware
def test_an_illegal_memory_access_costs_one_row(tmp_path):
    # The quickest case runs first, and the rest from the longest down.
    listed = write_list(tmp_path, [gemm(8), gemm(101, 64), gemm(8, 32)])
    plugin = ROOT / "tests/plugins/illegal_access.py"
    farm(
        "run",
        listed,
        "--plugin",
        plugin,
        "--device",
        "gpu",
        "--workers",
        1,
        "--name",
        "r",
        cwd=tmp_path,
        expect=1,
    )
    before, faulty, after = api.load(tmp_path / "results" / "r").itertuples()
    assert (before.status, after.status) == ("ok", "ok")
    assert faulty.status in ("error", "crash") and "memory access" in faulty.message.lower()
    assert before.process == faulty.process != after.process
    assert (after.timer, after.cache_state, after.device) == (
        "device_events",
        "cold",
        torch.cuda.get_device_name(0),
    )


@pytest.mark.parametrize(
    "op", [op for op in ops() if op.name in ("conv", "gemm", "aten::")], ids=lambda op: op.name
)
def test_every_drop_in_is_right_or_declines(gpu, op):
    """The vendors' searches take too long for a test. `benchmarks/gpu.py` has them."""
    passed = set()
    for case in (each for line in op.examples for each in parse_command(line) if not each.allows_tf32):
        (entry,) = (each for each in implementations(case.op) if each.drop_in)
        space = entry.space_for(case, gpu.target) or {"kernel": ()}
        for values in itertools.product(*space.values()):
            config = dict(zip(space, values, strict=True))
            if config["kernel"] not in ("search", "tunableop"):
                with contextlib.suppress(Unsupported):
                    checked(gpu, case, entry.build(case, gpu.target, config))
                    passed.add(config["kernel"])
    assert passed


def test_the_settings_reach_torch_and_the_check(gpu):
    conv, product = only_case("conv -F 1"), only_case("gemm -m 8 -n 8 -k 8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            gpu, "_settings", Settings(tf32="conv", cudnn_benchmark=True, reduced_precision_sums=True)
        )
        assert not gpu.pin_settings(product).tf32 and not torch.backends.cuda.matmul.allow_tf32
        assert gpu.pin_settings(conv).tf32 == torch.backends.cudnn.allow_tf32 == gpu.has_tf32
        assert (
            torch.backends.cudnn.benchmark
            and torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
        )
    assert not gpu.pin_settings(conv).tf32 and not torch.backends.cudnn.benchmark


def test_a_slow_first_product_does_not_lower_the_ceiling(gpu):
    sides = []

    def work(side):
        sides.append(side)
        loading = iter([0.1])
        return lambda: time.sleep(next(loading, 0)), 2 * side**3

    ceilings._peak_flops(work, gpu.blocking_timer("warm"), gpu.torch_device, 0.045)
    assert sides[-1] == 8192


def test_a_compiled_kernel_runs_on_the_gpu_of_its_inputs(gpu, tmp_path):
    case, pipeline = only_case("activ -n 2 -c 3 -H 4 -W 5 -m 3 -F 1"), Inductor(gpu.target, 1)
    program = Program(case, select(case, gpu.target)[1])
    pipeline.compile(program, tmp_path)
    function = pipeline.load(program, tmp_path).function
    for index in range(min(torch.cuda.device_count(), 2)):
        x = torch.randn(2, 3, 4, 5).to(f"cuda:{index}")
        assert torch.equal(function(x)[0], x.relu())
    assert torch.cuda.current_device() == 0


def test_the_sensors_read_the_clock(gpu, tmp_path, monkeypatch):
    pytest.importorskip("amdsmi" if torch.version.hip else "pynvml")
    assert gpu.sensors().clock_mhz > 0
    if rehearsal.VENDOR_VARIABLE in os.environ:
        assert not gpu.sensors().is_throttled
        monkeypatch.setenv("FARM_REHEARSAL_HOT", str(tmp_path))
        assert gpu.sensors() == (900, True)
