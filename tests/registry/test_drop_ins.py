"""Every config that a built-in drop-in offers is right, and gives its outputs the default's layout."""

import itertools
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import farm
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from farm.measure.global_settings import PinnedSettings
from registry import Target, Unsupported, implementation, ops, parse_command
from registry.implementations import implementations, select, temporary_registrations
from registry.ops.aten.eager import _attending_with
from tests.checks import CPU, built_in, check, only_case


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 48)

    def forward(self, images):
        images = functional.interpolate(functional.max_pool2d(images, 3, 2, 1), scale_factor=2)
        tokens = functional.avg_pool2d(images, 2).flatten(2).mT.contiguous()
        q, k, v = self.qkv(tokens).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True) @ k.mT


def _captured(dtype, layout):
    images = torch.ones(2, 8, 6, 6, dtype=dtype).contiguous(memory_format=layout).requires_grad_()
    return farm.capture(Mixed().to(dtype), images).commands


LINES = [
    *(line for op in ops() for line in op.examples),
    "conv -n 2 -c 6 -H 5 -W 4 -k 8 -y 1 -x 1 -b 1 -F 0",
    "convfp16 -n 2 -c 6 -H 5 -W 4 -k 8 -y 1 -x 1 -u 2 -v 2 -b 1 -I NHWC -f NHWC -O NHWC -F 0",
    "conv -n 2 -c 6 -H 5 -W 4 -k 8 -y 1 -x 1 -I NHWC -f NHWC -O NHWC -F 0",
    "conv -n 2 -c 5 -H 9 -W 11 -k 7 -y 3 -x 3 -p 2 -q 1 -b 1 -I NHWC -f NHWC -O NHWC -F 1",
    "convfp16 -n 1 -c 6 -H 5 -W 4 -k 8 -y 3 -x 3 -p 1 -F 1",
    """aten::linear "[[2, 3, 8], [5, 8], [5]]" "['float', 'float', 'float']" """
    """ "[[24, 8, 1], [8, 1], [1]]" "['', '', '']" """,
    *_captured(torch.float32, torch.contiguous_format),
    *_captured(torch.float16, torch.channels_last),
]


def _configs(case, target=CPU):
    for entry in implementations(case.op, target):
        if entry.drop_in and (space := entry.space_for(case, target)):
            yield from (dict(zip(space, each, strict=True)) for each in itertools.product(*space.values()))


CASES = [
    case for case in dict.fromkeys(c for line in LINES for c in parse_command(line)) if any(_configs(case))
]


def _built(case, target=CPU):
    for config in _configs(case, target):
        try:
            yield config, select(case, target, "drop_in", config)[1]
        except Unsupported as refusal:
            assert any(each in str(refusal) for each in ("no knob moved", "oneDNN has no", "NNPACK needs"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.command()[:70])
def test_every_config_is_right_and_keeps_the_layout(case):
    inputs = Inputs(case, torch.device("cpu"), 0).tensors
    expected, pinned = as_tuple(built_in(case)(*inputs)), PinnedSettings()
    built = list(_built(case))
    assert built
    for config, function in built:
        assert check(case, function).severity <= 1, config
        pinned.check()
        for ours, theirs in zip(as_tuple(function(*inputs)), expected, strict=True):
            steps = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(size == 1 or a == b for size, a, b in steps), config


def test_the_cases_reach_every_value_that_a_cpu_has():
    reached = {
        (case.op[:6], *item) for case in CASES for config, _ in _built(case) for item in config.items()
    }
    assert {each[2] for each in reached if each[0] == "conv"} >= {
        *["nnpack"] * torch._nnpack_available(),
        *("onednn", "native", "gemm", "channels_last", "channels_first", True),
    }
    assert {each[2] for each in reached if each[0] == "aten::"} >= {
        *("onednn", "math", "channels_last", "channels_first", True)
    }
    assert {each[2] for each in reached if each[0] == "gemm"} >= {"onednn", True}


def _on_a_gpu():
    return [case for case in CASES if case.op in ("conv", "aten::scaled_dot_product_attention")]


def test_the_choices_for_a_gpu_are_calls_that_torch_accepts():
    """Here on CPU tensors, where cuDNN's switches do nothing and two attention kernels do not exist."""
    ran, pinned = set(), PinnedSettings()
    for case in (each for each in _on_a_gpu() if each.dtype == "float32"):
        for config, function in _built(case, Target("cuda", "sm_90")):
            with warnings.catch_warnings(action="ignore"):
                try:
                    check(case, function)
                    ran.add(config["kernel"])
                except Unsupported:
                    assert config["kernel"] in ("mem_efficient", "cudnn", "flash")
    pinned.check()
    assert ran == {"auto", "native", "search", "gemm", "flash", "math"}
    assert torch.backends.cuda.flash_sdp_enabled()


@pytest.mark.parametrize(
    ("message", "raised"),
    [("Invalid backend", Unsupported), ("CUDA error: misaligned address", RuntimeError)],
)
def test_an_attention_kernel_that_a_gpu_build_declines_is_not_a_failure(message, raised):
    def attend():
        raise RuntimeError(message)

    with pytest.raises(raised, match="does not take" if raised is Unsupported else message):
        _attending_with("flash", attend)()


def test_a_drop_in_runs_only_when_asked_for_and_within_what_it_offers():
    case = only_case("gemm -m 4 -n 4 -k 4")
    with temporary_registrations():

        @implementation(
            "gemm",
            name="mine",
            space={"tile": [2, 4, 8]},
            narrow=lambda gemm, target: {"tile": range(gemm.m + 1)} if gemm.n > 1 else None,
            drop_in=True,
        )
        def build(gemm, target, tile):
            return torch.mm

        assert select(case, CPU)[0].name == "torch"
        assert select(case, CPU, config={"tile": 4})[0].name == select(case, CPU, "mine")[0].name == "mine"
        with pytest.raises(Unsupported, match="offers no tile=8"):
            select(case, CPU, "mine", {"tile": 8})
        with pytest.raises(Unsupported, match="does not take this case"):
            select(only_case("gemm -m 4 -n 1 -k 4"), CPU, "mine")
