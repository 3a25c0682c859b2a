"""What holds for every op. A new op is picked up through its record's examples."""

import re

import pytest
import torch

from farm.core.checks import Mismatch
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from registry import ops, parse_command
from registry.catalog import CUSTOM_OPS, op_named
from registry.dialects import DIALECTS
from tests.checks import built_in, check

CASES = list(dict.fromkeys(case for op in ops() for line in op.examples for case in parse_command(line)))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.command())


@pytest.mark.parametrize("op", [op for op in ops() if op.name != CUSTOM_OPS], ids=lambda op: op.name)
def test_examples_cover_every_direction(op):
    assert {case.direction for line in op.examples for case in parse_command(line)} == set(op.directions)


def test_different_cases_have_different_keys():
    assert len({case.key for case in CASES}) == len(CASES)


@each_case
def test_command_parses_back_in_every_dialect(case):
    for dialect in DIALECTS:
        (again,) = parse_command(case.command(), dialect)
        assert (again, again.key) == (case, case.key)


@each_case
def test_built_in_implementation_matches_the_reference(case):
    for seed in range(3):
        assert check(case, seed=seed).severity <= 1


@each_case
def test_one_wrong_element_in_any_output_is_refused(case):
    function = built_in(case)
    for index, spec in enumerate(case.outputs()):

        def spoiled(*inputs, index=index):
            outputs = list(as_tuple(function(*inputs)))
            good = outputs[index]
            bad = outputs[index] = good.new_empty_strided(good.shape, good.stride()).copy_(good)
            last = (-1,) * bad.dim()
            size = good.double().nan_to_num(0, 0, 0).abs().max()
            bad[last] = (
                ~bad[last] if bad.dtype == torch.bool else bad[last].double().nan_to_num(0, 0, 0) + size + 1
            )
            return tuple(outputs)

        with pytest.raises(Mismatch, match=re.escape(spec.name)):
            check(case, spoiled)


@each_case
def test_inputs_are_as_described_and_repeatable(case):
    first, second = (Inputs(case, torch.device("cpu"), seed=5).tensors for _ in range(2))
    for spec, tensor, twin in zip(case.inputs(), first, second, strict=True):
        assert (tensor.shape, tensor.stride()) == (spec.shape, spec.strides)
        assert torch.equal(tensor, twin)


@each_case
def test_shrinking_gives_a_valid_case_that_is_no_larger(case):
    shrink = op_named(case.op).shrink
    small = shrink(case, 1) if shrink else case
    assert parse_command(small.command()) == (small,)
    assert 0 < small.bytes() <= case.bytes()
    assert 0 <= small.flops() <= case.flops()
    assert check(small).severity <= 1
