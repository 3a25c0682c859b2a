"""Fallbacks are recognised from the ops that PyTorch's real profiler lists."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from farm.kernels.devices.gpu.profiler import _nested_ops
from farm.kernels.timer import CallProfile
from farm.measure.fallbacks import describe_fallback


def fallback_of(call):
    with torch.autograd.profiler.profile(use_kineto=True) as session:
        call()
    events = sorted(session.kineto_results.events(), key=lambda event: event.start_ns())
    return describe_fallback(CallProfile((), 0.0, False, False, _nested_ops(events)))


@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
def test_attention_by_the_math_path_is_a_fallback(backend):
    x = torch.randn(1, 2, 16, 8)
    with sdpa_kernel(backend):
        found = fallback_of(lambda: torch.nn.functional.scaled_dot_product_attention(x, x, x))
    assert (found is not None) == (backend == SDPBackend.MATH)


def test_a_grouped_product_that_loops_over_plain_ones_is_a_fallback():
    a, b, offsets = torch.randn(16, 8), torch.randn(2, 8, 8), torch.tensor([8, 16], dtype=torch.int32)
    assert "looped over the groups" in fallback_of(lambda: torch._grouped_mm(a, b, offsets))
    assert fallback_of(lambda: a @ b[0]) is None
