"""A mismatch says how many elements are wrong, and where."""

import math

import numpy as np
import pytest
import torch

from farm.core.checks import Mismatch
from farm.measure.extent import Extent
from tests.checks import check, only_case


@pytest.mark.parametrize(
    ("shape", "wrong", "words"),
    [
        ((64, 1000), np.s_[:, 992:], "512 of 64,000, all in columns 992 to 999"),
        ((64, 1000), np.s_[63], "1,000 of 64,000, all in row 63"),
        ((64, 1000), np.s_[2, 5], "1 of 64,000, in row 2 and column 5"),
        ((64, 10), np.s_[1::2], "320 of 640, all in rows 1 to 63 in steps of 2"),
        ((4, 8, 8), np.s_[3, :, [0, 7]], "16 of 256, all in position 3 of dimension 0 and columns 0, 7"),
        ((200_000,), np.s_[100_000:], "100,000 of 200,000, all in positions 100000 to 199999"),
        ((100,), np.s_[[1, 20, 33, 70, 98]], "5 of 100, scattered"),
        ((3, 3), np.s_[:], "9 of 9"),
    ],
)
def test_the_words_for_an_extent(shape, wrong, words):
    mask, extent = torch.zeros(shape, dtype=torch.bool), Extent(shape)
    mask[wrong] = True
    for indices in mask.nonzero().split(30_000):
        extent.add(len(indices), indices.unbind(1))
    assert str(extent) == words


@pytest.mark.parametrize("value", [1e3, math.nan])
def test_a_mismatch_locates_errors_across_chunks(value):
    def kernel(a, b):
        product = a @ b
        product[:, 992:] = value
        return product

    with pytest.raises(Mismatch, match=r"; wrong elements: 1,024 of 128,000, all in columns 992 to 999$"):
        check(only_case("gemm -m 128 -n 1000 -k 4"), kernel)
