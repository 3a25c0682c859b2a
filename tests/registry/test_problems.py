"""`@problem`: its command, its keys, its float64 reference and its limits."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.core.checks import Mismatch
from farm.kernels.input_values import Inputs
from registry import ParseError, Unsupported, parse_command, problem
from registry.catalog import op_named
from registry.dialects.braces import expanded
from registry.implementations import implementations, select, temporary_registrations
from registry.source_modules import module_from
from tests.checks import CPU, check, only_case


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with temporary_registrations():
        yield


def matrix(rows=32, dtype=torch.float32):
    return torch.randn(rows, 64, dtype=dtype)


def case_of(function, inputs=matrix, flags="", **options):
    problem(inputs=inputs, name="p", **options)(function)
    return only_case(f"p {flags}")


def test_keywords_are_flags_and_the_command_parses_back():
    def inputs(
        n, head_dim=4, scale=0.5, causal=False, mode="sum", shape=(2, 3), dtype=torch.bfloat16, device=None
    ):
        return torch.randn(n, head_dim, *shape, dtype=dtype, device="cuda"), scale

    case = case_of(
        lambda x, scale: x * scale, inputs, "-n 3 --head-dim=5 --causal --scale 2 --shape 7,1 --dtype fp16"
    )
    assert (
        case.command()
        == "p -n 3 --head_dim 5 --scale 2.0 --causal true --mode sum --shape 7x1 --dtype float16"
    )
    assert only_case(case.command()) == case and (case.dtype, case.head_dim) == ("float16", 5)
    assert [(each.name, each.shape) for each in case.inputs()] == [("x", (3, 5, 7, 1))]
    assert (case.flops(), case.bytes()) == (105, 420)
    with pytest.raises(ParseError, match="needs -n"):
        only_case("p --causal")
    with pytest.raises(ParseError, match=r"RuntimeError.*negative"):
        only_case("p -n -1")


SOURCE = """
import torch
from registry import problem
EPS = 1e-6
def inputs(rows=4):
    return torch.randn(rows, 8)
def helper(x):
    return x + EPS
@problem(inputs=inputs)
def p(x):
    return helper(x) * 2
@p.implementation
def mine(x):
    return 2 * x
"""


def key_of(source):
    with temporary_registrations():
        module_from(source, "edited", f"/nowhere/{hash(source)}.py")
        return only_case("p --rows 4").key


@pytest.mark.parametrize(
    "edit", [("* 2", "* 3"), ("1e-6", "1e-5"), ("x + EPS", "x - EPS"), ("randn", "rand")]
)
def test_an_edit_to_what_is_computed_is_another_case(edit):
    assert key_of(SOURCE.replace(*edit)) != key_of(SOURCE)


@pytest.mark.parametrize(
    "edit", [("2 * x", "x + x"), ("def p(x):", 'def p(x):  # why\n    """What."""\n'), ("* 2", "*(2)")]
)
def test_an_edit_to_a_kernel_or_a_comment_is_not(edit):
    assert key_of(SOURCE.replace(*edit)) == key_of(SOURCE)


def test_a_problems_key_is_the_same_in_every_release():
    assert key_of(SOURCE) == "f62b9104f53834fd"


def test_the_reference_is_the_default_and_knobs_are_keywords():
    double = problem(inputs=matrix, name="p")(lambda x: 2 * x)
    double.implementation(name="mine", space={"factor": [2, 3]})(lambda x, factor: factor * x)
    case = only_case("p")
    assert [each.name for each in implementations("p")] == ["reference", "mine"]
    check(case, select(case, CPU, "mine")[1])
    with pytest.raises(Mismatch):
        check(case, select(case, CPU, "mine", {"factor": 3})[1])


def test_a_plugin_may_take_a_built_in_problems_name():
    with temporary_registrations():
        problem(inputs=matrix, name="swiglu")(torch.sigmoid)
        assert [each.name for each in implementations("swiglu")] == ["reference"]
        check(only_case("swiglu --rows 2"))
    assert only_case("swiglu").tokens == 128


def test_casts_inside_are_widened_but_quantization_stays():
    held = torch.randn(64)

    def function(x):
        out = torch.empty(x.shape, dtype=torch.bfloat16)
        out[:] = (x.float() / 3).half() * torch.tensor(0.1, dtype=torch.float32) + held
        return out, (x / 3).to(torch.float8_e4m3fn).float()

    case = case_of(function, flags="--dtype bfloat16")
    (x,) = Inputs(case, torch.device("cpu"), 0).exact()
    smooth, stepped = op_named("p").reference(case, x)
    assert torch.equal(smooth, x / 3 * 0.1 + held.double())
    assert torch.equal(stepped, (x / 3).to(torch.float8_e4m3fn).double())


def test_nested_arguments_and_results_and_an_update_in_place():
    def inputs():
        return {
            "parts": [matrix(), matrix()],
            "index": torch.randint(32, (5,)),
            "times": 3,
            "state": matrix(),
        }

    def function(parts, index, times, state):
        state.add_(parts[0])
        return {"picked": parts[1][index] * times, "best": (parts[0].argmax(1), None)}

    case = case_of(function, inputs)
    assert [each.name for each in case.outputs()] == ["output.best[0]", "output.picked", "state"]
    check(case)
    forgetful = case.analysis.convention.adapted(lambda state, **rest: function(state=state.clone(), **rest))
    with pytest.raises(Mismatch, match="state is wrong"):
        check(case, forgetful)


def test_a_reference_that_needs_values_is_analysed_with_them():
    case = case_of(lambda x: x * (2 if x.abs().sum().item() > 0 else 1))
    assert case.output_shape == (32, 64) and check(case).severity < 1


def test_the_backward_pass_of_a_hand_written_function_is_checked():
    def square(slope):
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(context, gradient):
                return slope * context.saved_tensors[0] * gradient

        return Square.apply

    case = case_of(lambda x: x**2, flags="--backward")
    assert case.key != only_case("p").key
    check(case, case.analysis.convention.adapted(square(2)))
    with pytest.raises(Mismatch, match="grad_x is wrong"):
        check(case, case.analysis.convention.adapted(square(2.01)))


def norm(x):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6)


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_limits_pass_honest_kernels_and_refuse_one_percent(dtype, rows):
    case = case_of(norm, flags=f"--rows {rows} --dtype {dtype}")
    for seed in range(10):
        check(case, lambda x: x * (x * x).mean(-1, keepdim=True).add(1e-6).rsqrt(), seed)
    with pytest.raises(Mismatch):
        check(case, lambda x: (norm(x.double()) * (1.01 if rows > 1 else 1.02)).to(x.dtype))


def test_a_stated_tolerance_replaces_the_limits():
    case = case_of(norm, tolerance={torch.float32: 0.02})
    assert check(case, lambda x: 1.01 * norm(x)).limits.worst == 0.02
    with pytest.raises(Mismatch):
        check(case, lambda x: 1.03 * norm(x))


def test_quantized_outputs_may_fall_either_way_only_at_a_boundary():
    case = case_of(lambda x: (x / 0.03).round().clamp(-127, 127).to(torch.int8), flags="--rows 4000")
    check(case, lambda x: (x * (1 / 0.03)).round().clamp(-127, 127).to(torch.int8))
    with pytest.raises(Mismatch):
        check(case, lambda x: (x / 0.03 + 0.01).round().clamp(-127, 127).to(torch.int8))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.softmax(1).sum(1), "constant"),
        (lambda x: 1 + x / 1e6, "constant"),
        (lambda x: (x - 3.7).relu(), "constant"),
        (lambda x: (x - x.mean(1, keepdim=True)).mean(1), "rounding noise"),
        (lambda x: torch.nn.functional.dropout(x), "random"),
        (lambda x: x[x > 0], "shapes of its outputs"),
        (lambda x: x.view(torch.int32) >> 23, "bits"),
        (lambda x: (100 * x).exp() / (100 * x).exp().sum(), "overflows"),
    ],
)
def test_what_cannot_be_judged_is_never_passed(function, cause):
    with pytest.raises(Unsupported, match=f"cannot be judged: .*{cause}"):
        check(case_of(function))


@settings(derandomize=True, max_examples=60)
@given(
    st.integers(-9, 99),
    st.integers(-9, 99),
    st.integers(1, 9),
    st.lists(st.integers(0, 9), min_size=2, max_size=4),
)
def test_braces_give_every_combination_in_order(first, last, step, listed):
    values = [
        each
        for each in range(-9, 100)
        if min(first, last) <= each <= max(first, last) and (each - first) % step == 0
    ]
    words = ["op", f"{{{first}..{last}..{step}}}", f"a{{{','.join(map(str, listed))}}}", "${a,b}"]
    wanted = [("op", str(a), f"a{b}", "${a,b}") for a in sorted(values, reverse=first > last) for b in listed]
    assert list(expanded(words)) == wanted


def test_braces_work_in_any_command_within_the_limit():
    assert len(parse_command("gemm{,fp16} -m {1..3} -n {8,16} -k 8 -F 1")) == 12
    for sweep, cause in [
        ("{1..2000} -n {1..2000}", "limit"),
        ("{1..x}", "no range"),
        ("{1..4..0}", "no range"),
    ]:
        with pytest.raises(ParseError, match=cause):
            parse_command(f"gemm -m {sweep}")
