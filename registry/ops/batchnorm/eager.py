"""Batch normalization through the kernels that `F.batch_norm` and its backward use."""

from collections.abc import Callable
from typing import Any

from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops._activations import ACTIVATIONS
from registry.ops._norm_math import refuse_single_values
from registry.ops.batchnorm.signature import EPS, MOMENTUM, BatchNorm
from registry.target import Target
from registry.tensors import Tensor, TensorSpec, logical_layout

# ATen's numbers for its own kernels, cuDNN's and MIOpen's.
_NATIVE, _CUDNN, _MIOPEN = range(3)


@implementation("batchnorm", name="torch", level=BUILT_IN_LEVEL)
def build(norm: BatchNorm, target: Target) -> Callable[..., Any]:
    """Returns a function that runs the case with PyTorch's batch norm kernels."""
    if norm.uses_batch_statistics:
        refuse_single_values(norm.count)
    kernel = (_backward if norm.direction == "bwd" else _forward)(norm)
    names, specs = [spec.name for spec in norm.inputs()], norm.outputs()
    spatial, alpha, beta = norm.spatial, norm.alpha, norm.beta
    order = _memory_order(norm)

    def batch_norm(*inputs: Tensor) -> tuple[Tensor, ...]:
        tensors = inputs if spatial else [_as_channels(tensor, order) for tensor in inputs]
        given = dict(zip(names, tensors, strict=True))
        old = given.pop("old", None)
        main, *extras = kernel(**given)
        if alpha != 1:
            main = main * alpha
        if old is not None:
            main = main.add(old, alpha=beta)
        if spatial:
            return (specs[0].arrange(main), *extras)
        return tuple(
            _from_channels(result, spec) for result, spec in zip((main, *extras), specs, strict=True)
        )

    return batch_norm


def _memory_order(norm: BatchNorm) -> list[int]:
    """Returns the dimensions of one image, counted from the end, in their order in memory."""
    letters = logical_layout(len(norm.shape))
    return [letters.index(letter) - len(letters) for letter in norm.layout[1:]]


def _as_channels(tensor: Tensor, order: list[int]) -> Tensor:
    """Returns a view in which every activation is a channel, so that no layout costs a copy."""
    batch = [0] if tensor.dim() > len(order) else []
    return tensor.permute(*batch, *order).flatten(len(batch))


def _from_channels(tensor: Tensor, spec: TensorSpec) -> Tensor:
    return tensor.contiguous().as_strided(spec.shape, spec.strides)


class _Library:
    """This finds the library that PyTorch trains a problem with, and the buffer that its backward pass needs.

    The choice depends on dtype, layout, sizes, versions and the environment, so the first call runs a trial.
    The builder cannot run it, because a CPU slot may build for a GPU.
    """

    def __init__(self) -> None:
        self._by_device: dict[Any, tuple[int, Any]] = {}

    def __call__(self, x: Tensor) -> tuple[int, Any]:
        import torch

        if x.is_cpu or torch.compiler.is_compiling():
            return _NATIVE, None
        if x.device not in self._by_device:
            ones = x.new_ones(x.shape[1], dtype=torch.float32)
            *_, reserve, library = torch.ops.aten._batch_norm_impl_index(
                x, ones, ones, None, None, True, MOMENTUM, EPS, torch.backends.cudnn.enabled
            )
            self._by_device[x.device] = library, reserve
        return self._by_device[x.device]


def _forward(norm: BatchNorm) -> Callable[..., tuple[Tensor, ...]]:
    import torch

    training, saved = norm.uses_batch_statistics, norm.saved
    updates = norm.direction == "fwd" and norm.running
    activation, parameters = ACTIVATIONS.get(norm.activation), norm.activation_parameters
    vendor_kernels = torch.backends.cudnn.enabled
    # torch.batch_norm picks among these by itself, but drops the statistics that they return.
    kernels: dict[int, Callable[..., Any]] = {
        _NATIVE: torch.native_batch_norm,
        _CUDNN: torch.cudnn_batch_norm,
        _MIOPEN: torch.miopen_batch_norm,
    }
    library_for = _Library()

    def forward(
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        running_rstd: Tensor | None = None,
    ) -> tuple[Any, ...]:
        if running_rstd is not None:
            running_var = running_rstd.pow(-2) - EPS
        # When traced for a CPU, the op rounds the statistics that it returns to the dtype of the data.
        data = x.float() if saved and x.is_cpu and torch.compiler.is_compiling() else x
        arguments = (data, scale.float(), bias.float(), running_mean, running_var, training, MOMENTUM, EPS)
        if saved:
            y, *extras = kernels[library_for(x)[0]](*arguments)[:3]
        else:
            y, extras = torch.batch_norm(*arguments, vendor_kernels), []
        if activation:
            y = activation.value(y, *parameters)
        if data is not x:
            y = y.to(x.dtype)
        return (y, *extras, running_mean, running_var) if updates else (y, *extras)

    return forward


def _backward(norm: BatchNorm) -> Callable[..., tuple[Tensor, ...]]:
    import torch

    aten = torch.ops.aten
    activation, parameters = ACTIVATIONS.get(norm.activation), norm.activation_parameters
    library_for = _Library()

    def backward(
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        mean: Tensor | None = None,
        rstd: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        scale = scale.float()
        if mean is None or rstd is None:
            mean, rstd = _statistics(x, scale)
        if activation and bias is not None:
            y = torch.batch_norm(x, scale, bias.float(), mean, rstd.pow(-2) - EPS, False, 0.0, EPS, True)
            dy = dy * activation.slope(y, *parameters)
        operands = (scale, None, None, mean, rstd)
        library, reserve = library_for(x)
        if library == _CUDNN:
            return aten.cudnn_batch_norm_backward.default(x, dy, *operands, EPS, reserve)
        if library == _MIOPEN:
            return aten.miopen_batch_norm_backward.default(x, dy, *operands, EPS)
        return aten.native_batch_norm_backward.default(dy, x, *operands, True, EPS, (True, True, True))

    return backward


def _statistics(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the float32 mean and inverse deviation of every channel, without normalizing anything."""
    import torch

    if torch.compiler.is_compiling():  # The fused op cannot be traced.
        variance, mean = torch.var_mean(x.float(), (0, *range(2, x.dim())), correction=0)
    else:
        # On a CPU the results take the dtype of the running statistics, so it needs some.
        unused = scale.new_zeros((2, len(scale)))
        mean, variance = torch.batch_norm_update_stats(x, unused[0], unused[1], MOMENTUM)
    return mean, (variance + EPS).rsqrt()
