import pytest
import torch

from farm.core.settings import Settings
from farm.kernels.devices.cpu import device, eviction
from farm.kernels.input_values import Inputs
from tests.checks import only_case

CONV, SOFTMAX = "conv -n 1 -c 4 -H 6 -W 6 -k 8 -F 1", "softmax -n 2 -c 8 -H 1 -W 1 -F 1"


@pytest.mark.parametrize(
    ("mode", "line", "evicted", "state"),
    [
        ("warm", CONV, [], "warm"),
        ("weights", CONV, [1], "weights"),
        ("weights", SOFTMAX, [], "warm"),
        ("cold", CONV, [0, 1], "cold"),
    ],
)
def test_the_mode_chooses_what_is_evicted_before_each_sample(mode, line, evicted, state, monkeypatch):
    events = []
    monkeypatch.setattr(device, "evict", lambda tensors: events.extend(map(id, tensors)))
    cpu, inputs = (
        device.Cpu(Settings(cpu_cache=mode), 1 << 30),
        Inputs(only_case(line), torch.device("cpu"), 0),
    )
    timer = cpu.apply_cpu_cache_mode(cpu.timer("cold"), inputs, are_copied=False)
    timer.time(lambda: events.append("call"), 1)
    assert events == [*(id(inputs.tensors[at]) for at in evicted), "call"]
    assert (timer.cache_state, timer.most_loops == 1) == (state, bool(evicted))


def test_evicting_keeps_the_values():
    tensors = [torch.arange(size) for size in (0, 1, 1001)]
    eviction.evict([*tensors, tensors[-1][3::7]])
    assert [each.tolist() for each in tensors] == [list(range(size)) for size in (0, 1, 1001)]
