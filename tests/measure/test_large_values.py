"""Large elements of an output do not hide the errors of the others."""

import pytest
import torch

from farm.core.checks import Mismatch
from registry import Unsupported, problem
from registry.implementations import temporary_registrations
from tests.checks import check, only_case


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with temporary_registrations():
        yield


def scaled_rows(scores, count, factor):
    return scores * torch.where(torch.arange(len(scores)) < count, factor, 1.0)[:, None].to(scores.dtype)


def one_huge_element(scores, chance):
    return scores + 1e7 * (chance == chance.max()).to(scores.dtype)


ENDINGS = {
    "-1e4": lambda scores, chance: scores.masked_fill(chance < 200, -1e4),
    "+1e9": lambda scores, chance: scores.masked_fill(chance < 500, 1e9),
    "nearly all": lambda scores, chance: scores.masked_fill(chance < 997, -1e9),
    "finfo": lambda scores, chance: scores.masked_fill(chance < 500, torch.finfo(scores.dtype).min),
    "causal": lambda scores, chance: scores + torch.full_like(scores, -1e9).triu(1),
    "two fills": lambda scores, chance: scores.masked_fill(chance < 600, -1e4).masked_fill(
        chance < 300, -1e30
    ),
    "log_softmax": lambda scores, chance: (scores / 8).masked_fill(chance < 500, -1e4).log_softmax(1),
    "one element": one_huge_element,
    "two rows": lambda scores, chance: scaled_rows(scores, 2, 1e6),
    "half the rows": lambda scores, chance: scaled_rows(scores, 32, 1e5).relu(),
}


def case_of(function, dtype):
    def inputs():
        return (
            torch.randn(64, 48, dtype=dtype),
            torch.randn(64, 48, dtype=dtype),
            torch.randint(1000, (64, 64)),
        )

    problem(inputs=inputs, name="p")(function)
    return only_case("p")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_honest_kernel_passes_and_an_error_in_the_small_elements_does_not(ending, dtype):
    end = ENDINGS[ending]
    case = case_of(lambda q, k, chance: end(q @ k.T, chance), dtype)

    def honest(q, k, chance):
        wide = torch.promote_types(dtype, torch.float32)
        return end((q.flip(1).to(wide) @ k.flip(1).to(wide).T).to(dtype), chance)

    def wrong(q, k, chance):
        right = honest(q, k, chance)
        return torch.where(right.abs() < 30, right * 1.2, right)

    for seed in (0, 2, 4):
        check(case, honest, seed)
    with pytest.raises(Mismatch):
        check(case, wrong)


def test_a_mask_of_floats_excuses_nothing():
    def inputs():
        return torch.randn(64, 64), (torch.rand(64, 64) < 0.5).float()

    problem(inputs=inputs, name="p")(lambda x, keep: x + (1 - keep) * -1e9)
    check(only_case("p"))
    with pytest.raises(Mismatch):
        check(only_case("p"), lambda x, keep: (1 - keep) * -1e9)


def test_the_zeros_of_an_additive_mask_are_checked():
    case = case_of(lambda q, k, chance: (chance < 500).to(q.dtype) * -1e9, torch.float32)
    check(case)
    with pytest.raises(Mismatch):
        check(case, lambda q, k, chance: (chance < 500) * -1e9 + 1)


def test_a_fill_does_not_hide_that_a_reference_is_random():
    case = case_of(
        lambda q, k, chance: torch.dropout(q @ k.T, 0.5, True).masked_fill(chance < 500, -1e9), torch.float32
    )
    with pytest.raises(Unsupported, match="random"):
        check(case)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_negligible_elements_may_be_zero(dtype):
    case = case_of(lambda q, k, chance: (q @ k.T / 8).masked_fill(chance < 500, -30).softmax(1), dtype)
    check(case, lambda q, k, chance: (q @ k.T / 8).masked_fill(chance < 500, -torch.inf).softmax(1))


def test_a_fill_in_an_aten_call_hides_nothing_either():
    types, values = "['float', 'ScalarList', 'Scalar']", "['', '[2, 2]', '-1000000000.']"
    case = only_case(f'aten::constant_pad_nd "[[32, 32], [], []]" "{types}" "[[32, 1], [], []]" "{values}"')
    check(case)
    with pytest.raises(Mismatch):
        check(case, lambda x: torch.nn.functional.pad(0 * x, (2, 2), value=-1e9))


def test_values_that_fade_to_zero_are_not_judged_by_their_own_size():
    case = case_of(lambda q, k, chance: (10 * q @ k.T).log_softmax(1), torch.float32)
    for seed in (0, 2, 4):
        check(case, lambda q, k, chance: (scores := 10 * q @ k.T) - scores.logsumexp(1, keepdim=True), seed)
