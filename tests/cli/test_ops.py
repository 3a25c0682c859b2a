"""`farm ops` describes an op, or the tensors of a command."""

import json

import pytest
from typer.testing import CliRunner

import registry
from farm.cli import app
from farm.core.errors import FarmError


def printed(*arguments):
    return CliRunner().invoke(app, ["ops", *arguments], catch_exceptions=False).stdout


def test_an_op_is_described_by_its_name_or_by_that_of_a_command():
    text = printed("batchnorm")
    assert text == printed("bnormfp16") and "conv" not in text
    assert "-r, --run 0" in text and "the momentum is 0.1" in " ".join(text.split())
    assert "--verify" not in text and "--backward" not in printed("scaled_mm")
    assert json.loads(printed("bnorm", "--format", "json"))["op"] == "batchnorm"


def test_every_built_in_op_is_described_with_its_examples():
    for op in registry.ops():
        text = printed(op.name.removesuffix("::"))
        assert text.startswith(op.name.removesuffix("::")) and all(example in text for example in op.examples)


def test_a_command_shows_the_tensors_of_each_of_its_cases():
    lines = [line.split() for line in printed("convfp16 -n 2 -c 3 -H 8 -W 8 -k 4 -F 5 -I NHWC").splitlines()]
    assert [line[0] for line in lines if "MIOpenDriver" in line] == ["fwd:", "wrw:"]
    assert " ".join(lines[1]) == "takes x: float16 [2, 3, 8, 8], strides [192, 1, 24, 3]"
    assert lines[-1][:2] == ["returns", "dw:"]


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("layernom", "did you mean layernorm"),
        ("conv -n x", "expected a whole number"),
        (" ", "no op is named"),
    ],
)
def test_a_mistake_is_named(subject, cause):
    with pytest.raises(FarmError, match=cause):
        printed(subject)
