"""`farm.check` judges a kernel in the caller's process, and leaves that process as it was."""

import bdb
import gc
import random
import subprocess
import sys
import traceback

import pytest
import torch

import farm
from farm.core.errors import log
from registry.catalog import ops
from tests.command_line import process_options


def inputs(rows=8, columns=33, dtype=torch.float32):
    return torch.randn(rows, columns, dtype=dtype)


def seeded(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(3))


def softmax(x):
    return x.softmax(-1)


def stable_softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def naive_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def test_a_right_kernel_passes_and_is_timed_on_the_keywords():
    shapes = set()

    def kernel(x):
        shapes.add((*x.shape, x.dtype))
        return stable_softmax(x)

    result = farm.check(kernel, softmax, inputs, rows=5, dtype=torch.float64)
    assert result
    assert result.median_us > 0 and result.speedup > 0 and result.inputs is None
    assert shapes == {(5, 33, torch.float64)}


def test_a_mismatch_has_the_failing_calls_tensors(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)  # A test of the command line may have turned it off.
    result = farm.check(lambda x: softmax(x) + 0.5, softmax, inputs)
    assert not result and result.status == "mismatch" and result.message in repr(result)
    assert torch.equal(result.expected, softmax(*result.inputs))
    assert torch.equal(result.actual, result.expected + 0.5)
    assert result.message in caplog.text


def test_hard_values_are_kept_and_can_be_turned_off():
    result = farm.check(naive_softmax, softmax, inputs)
    assert result.status == "mismatch" and 'values="plain"' in result.message
    assert result.inputs[0].abs().max() > 80 and not result.actual.isfinite().all()
    assert torch.equal(result.expected, softmax(*result.inputs))
    assert farm.check(naive_softmax, softmax, inputs, values="plain")
    assert farm.check(naive_softmax, softmax, inputs, domain={"x": (-20, 20)})


def test_a_tolerance_replaces_the_limits():
    def kernel(x):
        return x.sin() * 1.001

    assert not farm.check(kernel, torch.sin, inputs)
    assert farm.check(kernel, torch.sin, inputs, tolerance=0.01)


def test_the_very_values_given_are_checked():
    x = seeded(6, 7)
    x[2, 3] = 1.25
    result = farm.check(lambda x, k: torch.where(x == 1.25, 0, x * k), lambda x, k: x * k, (x, 2))
    assert result.status == "mismatch" and torch.equal(result.inputs[0], x) and result.inputs[1] == 2


@pytest.mark.parametrize(
    ("reference", "x"),
    [
        (softmax, seeded(4, 9)),
        (torch.exp, torch.ones(5)),
        (lambda x: x.argmax(-1), seeded(40, 9)),
        (lambda x: x * 2, torch.arange(12)),
        (torch.log, seeded(4, 9).softmax(-1)),
        (torch.sin, seeded(9).expand(3, 9)),
    ],
)
def test_given_values_show_a_stale_answer(reference, x):
    answer = reference(x)
    assert farm.check(reference, reference, (x,), values="plain")
    result = farm.check(lambda x: answer.clone(), reference, (x,), values="plain")
    assert result.status == "mismatch" and "stale answer" in result.message


def test_a_weight_that_is_kept_by_its_address_is_seen():
    kept = {}

    def kernel(x, w):
        return x * kept.setdefault(w.data_ptr(), w.clone())

    assert farm.check(kernel, torch.mul, (seeded(4, 9), seeded(9)), values="plain").status == "mismatch"


def test_given_values_may_have_a_constant_answer():
    assert farm.check(lambda x: x.clamp(min=0), torch.relu, (-seeded(9).abs(),), values="plain")


def test_given_values_that_depend_on_each_other_pass_as_plain_values():
    x = seeded(4, 9)
    arguments = lambda x, mean: x - mean, lambda x, mean: x - x.mean(-1, True), (x, x.mean(-1, True))
    assert "variation" in farm.check(*arguments).message
    assert farm.check(*arguments, values="plain")


def test_a_kernels_exception_keeps_its_traceback_and_its_prints_show(capsys):
    def broken(x):
        print("reached")
        raise KeyError("no such block")

    result = farm.check(broken, softmax, inputs)
    assert result.status == "error" and "no such block" in result.message and "in broken" in result.message
    assert traceback.extract_tb(result.error.__traceback__)[-1].name == "broken"
    assert capsys.readouterr().out == "reached\n"


def test_quitting_the_debugger_ends_the_check():
    def kernel(x):
        raise bdb.BdbQuit

    with pytest.raises(bdb.BdbQuit):
        farm.check(kernel, softmax, inputs)


def test_an_edited_reference_is_judged_anew():
    def check(body):
        scope = {"torch": torch}
        exec(f"def reference(x): return {body}", scope)
        return farm.check(torch.sin, scope["reference"], inputs, values="plain").status

    assert [check(body) for body in ("x.sin()", "x.cos()", "x.sin()")] == ["ok", "mismatch", "ok"]


def test_modules_and_gradients():
    layer = torch.nn.Linear(33, 4)
    layer.load_state_dict({"weight": seeded(4, 33), "bias": seeded(4)})
    assert farm.check(lambda x: x @ layer.weight.T + layer.bias, layer, inputs, backward=True)
    assert layer.weight.grad is None
    assert not farm.check(lambda x: x * x.detach(), torch.square, inputs, backward=True)


def read_state():
    backends = torch.backends
    return (
        (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads(), gc.isenabled()),
        (torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32, backends.cudnn.benchmark),
        (backends.cuda.matmul.allow_fp16_reduced_precision_reduction, backends.mkldnn.enabled),
        (backends.mkldnn.matmul.fp32_precision, backends.cudnn.conv.fp32_precision),
        (torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled()),
        (torch.get_rng_state().tolist(), random.getstate(), [op.name for op in ops()]),
    )


def moves_settings(x):
    torch.set_num_threads(2)
    torch.backends.mkldnn.enabled = False
    return x.mul_(2)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
@pytest.mark.parametrize(("kernel", "status"), [(lambda x: x.add_(x), "ok"), (moves_settings, "mismatch")])
def test_the_callers_state_and_tensors_stay(mode, kernel, status):
    with mode():
        x, before = seeded(4, 9), read_state()
        assert farm.check(kernel, lambda x: x.mul_(2), (x,), values="plain").status == status
        assert read_state() == before and torch.equal(x, seeded(4, 9))


@pytest.mark.parametrize(
    ("given", "keywords", "message"),
    [
        ((3,), {}, "holds no tensor"),
        ((torch.ones(2),), {"rows": 3}, "not a function"),
        (inputs, {"values": "soft"}, "plain"),
        (inputs, {"tolerance": -1}, "a tolerance is"),
        (inputs, {"device": "tpu"}, "cpu or cuda"),
    ],
)
def test_a_wrong_argument_is_explained(given, keywords, message):
    with pytest.raises(farm.FarmError, match=message):
        farm.check(softmax, softmax, given, **keywords)


def test_a_program_without_source_imports_nothing_slow_and_writes_no_file(tmp_path):
    program = """
import sys, torch, farm
torch.set_num_threads(3)
torch.set_float32_matmul_precision("medium")
assert farm.check(lambda x: x + x, lambda x: 2 * x, lambda: torch.randn(4, 9))
assert farm.check(lambda x: x + x, lambda x: 2 * x, (torch.arange(9.0),))
assert torch.get_num_threads() == 3
print(torch.get_float32_matmul_precision(), {"ray", "pandas", "torch._dynamo", "sympy"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", program], **process_options(tmp_path, None))
    assert output == "medium set()\n" and not list(tmp_path.iterdir())
