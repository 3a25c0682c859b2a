"""aten:: lines: what they may call, how they are spelt, and whether their answers are right."""

import contextlib
import random
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from farm.core.checks import Mismatch
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from registry import ParseError, Unsupported, parse_command
from registry.ops.aten import OP, _line, _tensor
from registry.ops.aten.invocation import invocation
from registry.ops.aten.notation import Operand
from tests.checks import built_in, check, only_case
from tests.registry.ops.aten_samples import PROGRAMS, captured, cases_in

X, HEADS = _tensor(3, 4), _tensor(2, 2, 5, 4)


def case(name, *values):
    return only_case(_line(name, *values))


def inputs_of(signature):
    return Inputs(signature, torch.device("cpu"), 0).tensors


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def attend(q, k, v, allowed):
    return softmax(np.where(allowed, q @ k.swapaxes(-1, -2) / 2, -np.inf)) @ v


def standardised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


ONE_HEAD = _tensor(2, 1, 5, 4)
BY_NUMPY = [
    (("mm", X, Operand("float32", (4, 2), (1, 8))), lambda a, b: a @ b),
    (("addmm", _tensor(2), X, _tensor(4, 2), 2, 0.5), lambda c, a, b: 2 * c + 0.5 * a @ b),
    (("linear", X, _tensor(2, 4), _tensor(2)), lambda x, w, b: x @ w.T + b),
    (("softmax", X, -1), softmax),
    (("layer_norm", X, [4], _tensor(4)), lambda x, w: standardised(x, 1) * w),
    (("batch_norm", X, *[None] * 4, True, 0.1, 1e-5, True), lambda x: standardised(x, 0)),
    (("argmin", X, 0), lambda x: x.argmin(0)),
    (("log", X), np.log),
    (("embedding", X, _tensor(5, dtype="int64")), lambda w, i: w[i]),
    (("scaled_dot_product_attention", HEADS, HEADS, HEADS, _tensor(5, 5, dtype="bool")), attend),
    (
        ("scaled_dot_product_attention", HEADS, ONE_HEAD, ONE_HEAD, None, 0.0, True, None, True),
        lambda q, k, v: attend(q, k, v, np.tri(5, dtype=bool)),
    ),
]


@pytest.mark.parametrize(("call", "formula"), BY_NUMPY, ids=[call[0] for call, _ in BY_NUMPY])
def test_reference_agrees_with_numpy(call, formula):
    signature = case(*call)
    exact = Inputs(signature, torch.device("cpu"), 0).exact()
    wanted = formula(*(each.numpy() for each in exact))
    assert np.isfinite(wanted).all()
    np.testing.assert_allclose(as_tuple(OP.reference(signature, *exact))[0], wanted, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_calls_of_real_programs_parse_back_and_pass(name):
    result = captured(name, torch.bfloat16)
    cases = cases_in(result)
    assert cases
    assert [each.command() for each in cases] == list(result.commands)
    assert all(check(each).severity <= 1 for each in cases)


@pytest.mark.parametrize("name", ["attention", "batch_norm", "layer_norm", "softmax", "linear"])
def test_an_error_of_five_percent_is_caught_in_bfloat16(name):
    for each in cases_in(captured(name, torch.bfloat16)):
        function = built_in(each)
        with pytest.raises(Mismatch):
            check(each, lambda *xs, function=function: tuple(y * 1.05 for y in as_tuple(function(*xs))))


def test_any_of_tied_maxima_is_accepted_but_no_other():
    argmax = case("argmax", _tensor(4, 4000, dtype="bfloat16"), 1)

    def last_maximum(x):
        return 3999 - x.flip(1).argmax(1)

    (x,) = inputs_of(argmax)
    assert not torch.equal(last_maximum(x), x.argmax(1))
    assert check(argmax, last_maximum).severity == 0
    with pytest.raises(Mismatch):
        check(argmax, lambda x: x.argmin(1))


def test_spellings_of_one_problem_share_a_key():
    tuples = """aten::sum "((3, 1, 4), ())" "('float', 'ScalarList')" "((4, 99, 1), ())" "('', '(-1, 0)')" """
    assert only_case(tuples).key == case("sum", _tensor(3, 1, 4), [0, 2], False, None).key
    assert case("add", X, X).key == case("add", X, X, 1.0).key != case("add", X, X, 2).key


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (("save", X, "name"), "not a tensor op"),
        (("from_file", "name"), "takes no tensor"),
        (("_print", "name"), "does not return a tensor"),
        (("rand_like", X), "random"),
        (("empty_like", X), "uninitialised"),
        (("t", X), "view"),
        (("relu_", X), "use aten::relu"),
        (("take", X, _tensor(2, dtype="int64")), "indices"),
        (("adm", X), "did you mean addm"),
        (("mm", X, X), "refuses these arguments"),
        (("group_norm", X, 0), "1 or more"),
        (("relu", _tensor(*[1] * 17)), "limit is 16"),
        (("scaled_dot_product_attention", HEADS, HEADS, HEADS, None, 0.1), "dropout"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(ParseError, match=cause):
        case(*call)


def test_mangled_lines_raise_only_parse_errors():
    chance = random.Random(0)
    pieces = ["", "0", "-1", "[", "[]", "None", "'", "1e999", "99999999999", "True", "'x'", "{}", ","]
    accepted = 0
    for _ in range(1500):
        line = chance.choice(OP.examples)
        at = chance.randrange(len(line))
        with contextlib.suppress(ParseError):
            (parsed,) = parse_command(line[:at] + chance.choice(pieces) + line[at + chance.randrange(3) :])
            assert only_case(parsed.command()) == parsed
            accepted += 1
    assert accepted > 10


def test_a_gpu_kernel_is_unsupported_on_the_cpu():
    with pytest.raises(Unsupported, match="no cpu kernel"):
        built_in(case("_scaled_dot_product_efficient_attention", HEADS, HEADS, HEADS, None, False))


@pytest.mark.parametrize("line", OP.examples, ids=lambda line: line.split()[0])
def test_compilers_can_trace_the_implementation(line):
    signature = only_case(line)
    module = torch.nn.Module()
    module.forward = function = built_in(signature)
    torch.compiler.reset()
    assert check(signature, torch.compile(function, fullgraph=True, backend="aot_eager")).severity <= 1
    assert check(signature, torch.export.export(module, tuple(inputs_of(signature))).module()).severity <= 1


def test_the_record_loads_without_torch():
    code = "import sys, registry.ops.aten, farm.inputs.capture.trace; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_call_that_torch_refuses_without_a_message_is_unsupported():
    (case,) = parse_command('aten::relu "[[4]]" "[\'float\']" "[[1]]" "[\'\']"')
    overload, arguments = case.bound()
    refusing = mock.Mock(side_effect=NotImplementedError, _schema=overload.function._schema)
    with pytest.raises(Unsupported, match="aten::relu: torch does not implement this call"):
        invocation(replace(overload, function=refusing), arguments, None)(torch.ones(4))
