"""The rewrites and the views of storage are plain torch code, so they are tested here without compiling."""

import random

import pytest
import torch

from farm.kernels.backends.iree.convolutions import AsForward, AsMatmul, rewrites
from farm.kernels.backends.iree.layouts import from_storage, stored_shape, to_storage
from registry import TensorSpec

aten = torch.ops.aten


def random_convolution(rng):
    rank, groups, transposed = rng.randint(1, 3), rng.choice([1, 1, 2, 3]), rng.random() < 0.3
    taps, stride, dilation = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(3))
    padding = [rng.randint(0, 3) for _ in range(rank)]
    extra = [rng.randrange(each) * transposed for each in stride]
    inputs, outputs = rng.randint(1, 3), rng.randint(1, 3)
    x = torch.randn(
        rng.randint(1, 2), groups * inputs, *(rng.randint(7, 9) for _ in taps), dtype=torch.float64
    )
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    w = torch.randn(*channels, *taps, dtype=torch.float64)
    if rng.random() < 0.5:
        x, w = (each.movedim(1, -1).contiguous().movedim(-1, 1) for each in (x, w))
    bias = torch.randn(groups * outputs, dtype=torch.float64)
    return x, w, bias, (stride, padding, dilation, transposed, extra, groups)


@pytest.mark.parametrize("form", [AsForward(), AsMatmul()], ids=["forward", "matmul"])
def test_rewrites_equal_the_convolution_and_its_gradients(form):
    rng, table = random.Random(0), rewrites(form)
    for _ in range(150):
        x, w, bias, settings = random_convolution(rng)
        y = aten.convolution(x, w, bias, *settings)
        if (rewritten := table[aten.convolution.default](x, w, bias, *settings)) is not NotImplemented:
            torch.testing.assert_close(rewritten, y)
        arguments = (torch.randn_like(y), x, w, [len(bias)], *settings, [True] * 3)
        gradients = table[aten.convolution_backward.default](*arguments)
        torch.testing.assert_close(gradients, aten.convolution_backward(*arguments))


def test_storage_holds_each_element_where_its_strides_say():
    rng = random.Random(0)
    for _ in range(300):
        shape = tuple(rng.randint(1, 4) for _ in range(rng.randint(1, 4)))
        strides, step = [0] * len(shape), rng.choice([1, 1, 2])
        for dim in rng.sample(range(len(shape)), len(shape)):
            if rng.random() < 0.85:  # or else it is broadcast
                strides[dim], step = step, step * shape[dim] + rng.choice([0, 0, 3])
        spec = TensorSpec("x", shape, "float32", tuple(strides))
        tensor = torch.randn(spec.extent).as_strided(shape, strides)
        storage = to_storage(tensor, spec).contiguous()
        assert storage.shape == stored_shape(spec)
        assert torch.equal(storage.as_strided(shape, strides), tensor)
        assert torch.equal(from_storage(storage, spec), tensor)
