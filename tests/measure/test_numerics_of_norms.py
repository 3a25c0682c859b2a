"""The checker on normalizations, whose bugs hide unless the inputs are made to show them."""

import pytest
import torch

from farm.core.checks import Mismatch
from tests.checks import built_in, check, only_case

pytestmark = pytest.mark.slow

each_dtype = pytest.mark.parametrize("suffix", ["", "fp16", "bfp16"], ids=["fp32", "fp16", "bf16"])
each_length = pytest.mark.parametrize("length", [16, 512, 32768])


def layer_norm(bug=None):
    def function(x, weight, bias):
        wide = x.float()
        mean, variance = wide.mean(-1, keepdim=True), wide.var(-1, correction=0, keepdim=True)
        if bug == "mean of squares minus square of mean":
            variance = wide.square().mean(-1, keepdim=True) - mean.square()
        rstd = (variance + 1e-5).rsqrt()
        # The returned statistics stay right, so that only y can give the bug away.
        centre = {"skipped mean": 0, "mean of everything": wide.mean()}.get(bug, mean)
        scale = {
            "no eps": variance.rsqrt(),
            "eps of 1e-6": (variance + 1e-6).rsqrt(),
            "eps of 1e-3": (variance + 1e-3).rsqrt(),
            "eps outside the root": 1 / (variance.sqrt() + 1e-5),
            "another row's deviation": rstd.roll(1, 0),
            "unbiased variance": (wide.var(-1, keepdim=True) + 1e-5).rsqrt(),
        }.get(bug, rstd)
        y = (wide - centre) * scale * (1 if bug == "no weight" else weight) + (
            0 if bug == "no bias" else bias
        )
        return y.to(x.dtype), mean, variance if bug == "variance returned for rstd" else rstd

    return function


def layer_norm_case(suffix, length, forw=1):
    return only_case(f"layernorm{suffix} -X 8x{length} -o 1 -m 1 -F {forw}")


@each_dtype
@each_length
@pytest.mark.parametrize("variant", [None, "mean of squares minus square of mean"])
def test_correct_layer_norms_pass(variant, length, suffix):
    assert check(layer_norm_case(suffix, length), layer_norm(variant)).severity <= 1


@each_dtype
@each_length
@pytest.mark.parametrize(
    "bug",
    [
        "skipped mean",
        "mean of everything",
        "no eps",
        "eps of 1e-6",
        "eps of 1e-3",
        "eps outside the root",
        "another row's deviation",
        "no weight",
        "no bias",
        "variance returned for rstd",
    ],
)
def test_wrong_layer_norms_are_refused(bug, length, suffix):
    with pytest.raises(Mismatch, match="rstd is wrong" if "rstd" in bug else "y is wrong"):
        check(layer_norm_case(suffix, length), layer_norm(bug))


@pytest.mark.parametrize(("suffix", "length"), [("", 8192), ("fp16", 128), ("bfp16", 16)])
def test_unbiased_variance_is_refused_while_the_dtype_can_show_it(suffix, length):
    with pytest.raises(Mismatch, match="y is wrong"):
        check(layer_norm_case(suffix, length), layer_norm("unbiased variance"))


@each_dtype
@each_length
@pytest.mark.parametrize("dropped", ["mean", "slope"])
def test_gradient_without_a_correction_term_is_refused(dropped, length, suffix):
    case = layer_norm_case(suffix, length, forw=2)

    def function(dy, x, mean, rstd, weight):
        dx, *others = built_in(case)(dy, x, mean, rstd, weight)
        along = (x - mean) * rstd if dropped == "slope" else 1.0
        term = along * (dy.float() * weight * along).mean(-1, keepdim=True) * rstd
        return (dx + term).to(dx.dtype), *others

    with pytest.raises(Mismatch, match="dx is wrong"):
        check(case, function)


@each_dtype
@pytest.mark.parametrize("bug", ["not updated", "biased variance", "momentum reversed"])
def test_wrong_running_statistics_are_refused(bug, suffix):
    def function(x, scale, bias, mean, variance):
        momentum = {"not updated": 0.0, "momentum reversed": 0.9}.get(bug, 0.1)
        batch_variance, batch_mean = torch.var_mean(
            x.float(), (0, 2, 3), correction=int(bug != "biased variance")
        )
        y = torch.nn.functional.batch_norm(x, None, None, scale, bias, training=True)
        return y, mean.lerp_(batch_mean, momentum), variance.lerp_(batch_variance, momentum)

    with pytest.raises(Mismatch, match=r"running_(mean|var) is wrong"):
        check(only_case(f"bnorm{suffix} -n 4 -c 6 -H 8 -W 8 -m 1 -F 1 -r 1"), function)


@each_dtype
def test_inference_with_the_batch_statistics_is_refused(suffix):
    def function(x, scale, bias, mean, variance):
        return torch.nn.functional.batch_norm(x, None, None, scale, bias, training=True)

    with pytest.raises(Mismatch, match="y is wrong"):
        check(only_case(f"bnorm{suffix} -n 8 -c 6 -m 1 -F 2 -r 1"), function)
