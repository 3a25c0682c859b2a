"""Batch normalization in float64, and valid inputs for it."""

from collections.abc import Sequence

from registry.ops._activations import ACTIVATIONS
from registry.ops._norm_math import input_gradient, moments, statistics, vary_groups
from registry.ops.batchnorm.signature import EPS, MOMENTUM, BatchNorm
from registry.tensors import Tensor

# Four times what rounding to bfloat16 can move a value by.
_KINK_MARGIN = 2.0**-6


def _by_name(norm: BatchNorm, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    """Returns views of the inputs, by name, that broadcast against each other."""
    feature_shape = [1 if dim in norm.reduced_dims else size for dim, size in enumerate(norm.shape)]
    return {
        spec.name: tensor if spec.shape == norm.shape else tensor.view(feature_shape)
        for spec, tensor in zip(norm.inputs(), inputs, strict=True)
    }


def prepare(norm: BatchNorm, *inputs: Tensor) -> None:
    """Gives every feature its own mean and spread, and makes the statistics among the inputs fit the data."""
    given = _by_name(norm, inputs)
    x = given["x"]
    vary_groups(x, norm.reduced_dims, EPS, given.get("dy"))
    if norm.running:
        # On the scale of the data, but far enough from the batch's own statistics to tell them apart.
        given["running_mean"].mul_(3 * EPS**0.5)
        spread = given["running_rstd" if norm.inverse_variance else "running_var"].mul_(8).add_(11).mul_(EPS)
        if norm.inverse_variance:
            spread.rsqrt_()
    if norm.direction != "bwd" or not (norm.saved or norm.activation):
        return
    mean, rstd = statistics(x.float(), norm.reduced_dims, EPS)
    if norm.saved:
        given["mean"].copy_(mean)
        given["rstd"].copy_(rstd)
    if norm.activation:
        # Next to a kink, rounding decides which slope applies, so no gradient may arrive there.
        y = (x - mean) * rstd * given["scale"] + given["bias"]
        for kink in ACTIVATIONS[norm.activation].kinks(*norm.activation_parameters):
            given["dy"].masked_fill_((y - kink).abs() < _KINK_MARGIN * (1 + abs(kink)), 0.0)


def reference(norm: BatchNorm, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Returns the outputs of the case in float64."""
    given = _by_name(norm, inputs)
    main, *per_feature = (_backward if norm.direction == "bwd" else _forward)(norm, given)
    main *= norm.alpha
    if norm.beta:
        main += norm.beta * given["old"]
    shapes = (spec.shape for spec in norm.outputs()[1:])
    return (main, *(tensor.reshape(shape) for tensor, shape in zip(per_feature, shapes, strict=True)))


def _forward(norm: BatchNorm, given: dict[str, Tensor]) -> list[Tensor]:
    extras = []
    if norm.uses_batch_statistics:
        mean, variance = moments(given["x"], norm.reduced_dims)
        rstd = (variance + EPS).rsqrt()
        if norm.saved:
            extras += [mean, rstd]
        if norm.running:
            unbiased = variance * norm.count / max(norm.count - 1, 1)
            extras.append((1 - MOMENTUM) * given["running_mean"] + MOMENTUM * mean)
            extras.append((1 - MOMENTUM) * given["running_var"] + MOMENTUM * unbiased)
    else:
        mean = given["running_mean"]
        rstd = given["running_rstd"] if norm.inverse_variance else (given["running_var"] + EPS).rsqrt()
    y = (given["x"] - mean).mul_(rstd * given["scale"]).add_(given["bias"])
    if norm.activation:
        y = ACTIVATIONS[norm.activation].value(y, *norm.activation_parameters)
    return [y, *extras]


def _backward(norm: BatchNorm, given: dict[str, Tensor]) -> list[Tensor]:
    dy, x, scale, dims = given["dy"], given["x"], given["scale"], norm.reduced_dims
    mean, rstd = (given["mean"], given["rstd"]) if norm.saved else statistics(x, dims, EPS)
    normalized = (x - mean).mul_(rstd)
    if norm.activation:
        y = normalized * scale + given["bias"]
        dy = dy * ACTIVATIONS[norm.activation].slope(y, *norm.activation_parameters)
    return [input_gradient(dy, normalized, rstd * scale, dims), (dy * normalized).sum(dims), dy.sum(dims)]
