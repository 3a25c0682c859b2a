import math
import random

import numpy as np
import pytest
import torch

from farm.kernels.input_values import Inputs
from farm.measure.numerics import Reference
from registry import ParseError, Target, Unsupported, parse_command
from registry.catalog import op_named
from registry.implementations import select
from tests import naive
from tests.checks import built_in, check, only_case


@pytest.mark.parametrize(
    ("flags", "direction"),
    [("", "fwd"), ("-F 1 -b 1", "fwd"), ("-F 2 -b 1", "infer"), ("-b 1", "bwd"), ("-F 0 -b 1", "bwd")],
)
def test_one_direction_per_line(flags, direction):
    assert only_case(f"bnorm {flags}").direction == direction


def test_mode_0_is_per_activation_except_in_boo():
    assert only_case("bnorm -m 0").inputs()[1].shape == (3, 32, 32)
    assert only_case("iree-boo-driver bnorm -m 0") == only_case("bnorm -m 1")


@pytest.mark.parametrize(("name", "scale"), [("bnormfp16", "float32"), ("bnormfp16fp32", "float16")])
def test_dtype_mixes(name, scale):
    case = only_case(f"{name} -b 1 -s 1")
    assert [spec.dtype for spec in case.inputs()] == ["float16", "float16", scale, "float32", "float32"]
    assert [spec.dtype for spec in case.outputs()] == ["float16", "float32", "float32"]


@pytest.mark.parametrize(
    ("flags", "without_effect"),
    [("-b 1", "-r 1 -I 1"), ("-F 2", "-s 1 -I 1"), ("-r 1", "-I 1 -x 3 -L nchw"), ("-f 7", "-y 2 -z 3 -Q 1")],
)
def test_flags_without_effect_keep_the_key(flags, without_effect):
    assert only_case(f"bnorm {flags} {without_effect}").key == only_case(f"bnorm {flags}").key


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-L NDHWC", "does not fit a tensor of rank 4"),
        ("-L CHWN", "one of nchw"),
        ("-F 3", "one of 0, 1, 2"),
        ("-f 11", "one of"),
        ("-H 0", "1 or more"),
    ],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"bnorm {flags}")


def test_one_value_per_statistic_is_unsupported_and_never_made_by_shrinking():
    with pytest.raises(Unsupported, match="more than one value"):
        built_in(only_case("bnorm -n 1 -m 0"))
    shrink = op_named("batchnorm").shrink
    batches = [shrink(only_case(f"bnorm {flags}"), 1).batch for flags in ("-m 0", "-m 1", "-m 0 -F 2 -r 1")]
    assert batches == [2, 1, 1]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("flags", ["-F 1 -s 1 -r 1", "-b 1 -s 1", "-b 1"])
def test_vendor_kernels(flags, layout):
    case = only_case(f"bnormfp16 -n 4 -c 8 -m 1 {flags} -L {layout}")
    inputs = Inputs(case, torch.device("cuda"), seed=0)
    _, function = select(case, Target("rocm" if torch.version.hip else "cuda", "test"))
    assert Reference(inputs).judge(function(*inputs.tensors)).severity <= 1


A, B, G = 0.5, 1.5, 2.0
ACTIVATIONS = [
    lambda v: v,
    lambda v: 1 / (1 + math.exp(-v)),
    lambda v: B * math.tanh(A * v),
    lambda v: max(v, 0),
    lambda v: math.log(1 + math.exp(v)),
    abs,
    lambda v: max(A + B * v, 0) ** G,
    lambda v: min(max(v, 0), A),
    lambda v: v if v > 0 else A * v,
    lambda v: v if v > 0 else A * (math.exp(v) - 1),
    lambda v: min(max(v, A), B),
]


def normalize(x, scale, bias, activation, fixed=None):
    """The output, and the batch's mean and variance. `fixed` is a mean and a variance to use instead."""
    y, (means, variances) = np.zeros(x.shape), np.zeros((2, *scale.shape))
    for feature in np.ndindex(scale.shape):
        values = x[:, *feature]
        mean, variance = means[feature], variances[feature] = naive.mean_and_variance(values)
        if fixed:
            mean, variance = fixed[0][feature], fixed[1][feature]
        y[:, *feature] = (values - mean) / math.sqrt(variance + 1e-5) * scale[feature] + bias[feature]
    return np.vectorize(ACTIVATIONS[activation], otypes=[float])(y), means, variances


def assert_agrees(flags, seed, activation=0, alpha=1.0, beta=0.0):
    rng = random.Random(seed)
    depth = rng.choice([0, 2])
    layout = rng.choice(["NCDHW", "NDHWC"] if depth else ["NCHW", "NHWC"])
    case = only_case(
        f"bnorm -n {rng.randint(3, 4)} -c {rng.randint(2, 3)} -D {depth} -H {rng.randint(1, 2)} -W 2 "
        f"-L {layout} {flags} -f {activation} -x {A} -y {B} -z {G} -A {alpha} -B {beta}"
    )

    def backward(dy, x, scale, bias=None, **saved):
        bias = np.ones(scale.shape) if bias is None else bias
        return [
            naive.gradient(lambda x: normalize(x, scale, bias, activation)[0], x, dy),
            naive.gradient(lambda scale: normalize(x, scale, bias, activation)[0], scale, dy),
            naive.gradient(lambda bias: normalize(x, scale, bias, activation)[0], bias, dy),
        ]

    def infer(x, scale, bias, running_mean=None, running_var=None, running_rstd=None):
        variance = 1 / running_rstd**2 - 1e-5 if "-I 1" in flags else running_var
        return [
            normalize(x, scale, bias, activation, (running_mean, variance) if "-r 1" in flags else None)[0]
        ]

    def train(x, scale, bias, running_mean=None, running_var=None):
        y, mean, variance = normalize(x, scale, bias, activation)
        outputs = [y, mean, 1 / np.sqrt(variance + 1e-5)] if "-s 1" in flags else [y]
        if "-r 1" in flags:
            count = x.size / scale.size
            outputs += [
                0.9 * running_mean + 0.1 * mean,
                0.9 * running_var + 0.1 * variance * count / (count - 1),
            ]
        return outputs

    def loop(old=0.0, **inputs):
        main, *others = (backward if "-b 1" in flags else infer if "-F 2" in flags else train)(**inputs)
        return [alpha * main + beta * old, *others]

    naive.assert_reference_agrees(case, loop)
    assert check(case).severity <= 1


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize(
    "flags", ["", "-s 1", "-r 1", "-s 1 -r 1", "-F 2", "-F 2 -r 1", "-F 2 -r 1 -I 1", "-b 1", "-b 1 -s 1"]
)
def test_reference_against_a_naive_loop(flags, mode):
    assert_agrees(f"-m {mode} {flags}", seed=f"{flags}{mode}")


@pytest.mark.parametrize("flags", ["-F 1", "-b 1"])
@pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
def test_activation_and_blending_against_a_naive_loop(activation, flags):
    assert_agrees(f"-m 1 {flags}", activation, activation, alpha=0.75, beta=-2.0)
