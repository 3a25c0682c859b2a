"""The code that only a GPU runs."""

import time

import pytest
import torch

import farm as api
from farm.worker.checking import CheckedCall
from farm.worker.devices.gpu import Gpu
from farm.worker.failures import failure_columns
from farm.worker.kernel import Kernel
from farm.worker.numerics import Mismatch
from registry import ops, parse_command
from registry.implementations import select
from tests.checks import only_case
from tests.command_line import ROOT, farm
from tests.faults import gemm, write_list

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)  # as Ray arranges for a worker
        device = Gpu(torch.get_num_threads())
    device.pin_settings()
    yield device
    torch.set_grad_enabled(True)


def checked(gpu, signature, function=None):
    kernel = Kernel(function or select(signature, gpu.target)[1])
    call = CheckedCall(signature, kernel, gpu.torch_device, 0)
    call.confirm(call.call())
    return call


@pytest.mark.parametrize("op", ops(), ids=lambda op: op.name)
def test_every_example_is_right_or_unsupported(gpu, op):
    outcomes = {}
    for signature in (each for line in op.examples for each in parse_command(line)):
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

    assert checked(gpu, signature).method == "projection"
    with pytest.raises(Mismatch):
        checked(gpu, signature, wrong)


def test_tf32_does_not_pass_for_float32(gpu):
    if not gpu.has_tf32:
        pytest.skip("this GPU has no TF32")

    def in_tf32(a, b):
        gpu.pin_settings(tf32=True)
        y = a @ b
        gpu.pin_settings()
        return y

    with pytest.raises(Mismatch):
        checked(gpu, only_case("gemm -m 512 -n 512 -k 512"), in_tf32)


def test_the_hosts_time_is_not_counted_unless_the_call_waits_for_the_device(gpu):
    x = torch.zeros(1024, device=gpu.torch_device)
    x.add_(1).sum().item()
    timer = gpu.timer("cold")
    seconds, _ = timer.time(lambda: (time.sleep(0.002), x.add_(1)), 1)
    assert 0 < seconds < 0.002 and (timer.name, timer.cache_state) == ("device_events", "cold")
    timer.time(lambda: x.sum().item(), 1)
    assert timer.name == "device_events_with_launch"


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
