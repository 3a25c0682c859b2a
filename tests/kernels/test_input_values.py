"""The fingerprint of an input notices changes, whether or not its rows are folded."""

import random

import pytest
import torch

from farm.kernels.input_values import WORDS_PER_ROW, Inputs, folded_rows
from tests.checks import only_case


def bump(flat, chance):
    flat[chance.randrange(len(flat))] += 1


def swap(flat, chance):
    places = chance.sample(range(len(flat)), 2)
    flat[places] = flat[places[::-1]]


def swap_halves(flat, chance):
    """Moves whole rows of the fingerprint, which leaves the sum of each column as it was."""
    words = flat.view(torch.int64)
    half = len(words) // WORDS_PER_ROW // 2 * WORDS_PER_ROW
    words[: 2 * half] = words[: 2 * half].roll(half)


@pytest.mark.parametrize("change", [bump, swap, swap_halves, lambda flat, chance: flat.neg_()])
@pytest.mark.parametrize("dtype", ["f32_r", "f64_r"])
@pytest.mark.parametrize("rows", [8, 62, 620, 1000])
def test_a_changed_input_is_noticed(change, dtype, rows):
    case = only_case(f"rocblas-bench -f gemm -r {dtype} -m 1 -n {rows} -k {2 * WORDS_PER_ROW}")
    inputs = Inputs(case, torch.device("cpu"), 0)
    for seed in range(5):
        inputs.draw(seed)
        assert inputs.first_changed() is None
        largest = max(inputs.tensors, key=torch.numel)
        change(largest.as_strided((largest.numel(),), (1,)), random.Random(seed))
        assert inputs.first_changed() is not None


@pytest.mark.parametrize("rows", [1, 255, 256, 310, 1000])
def test_folding_keeps_the_sums_of_the_columns(rows):
    table = torch.randint(-(2**62), 2**62, (rows, 7), generator=torch.Generator().manual_seed(rows))
    assert torch.equal(folded_rows(table).sum(0), table.sum(0))
