"""Changes the traced graph: it applies the rewrite that a knob asks for, and replaces ops that IREE lacks."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from farm.core.torch_internals import REFERENCE_DECOMPOSITIONS, get_decompositions
from farm.kernels.backends.iree.convolutions import AsForward, AsMatmul, rewrites
from farm.kernels.backends.iree.knobs import DECOMPOSE, FORWARD, MATMUL
from farm.kernels.backends.iree.layouts import from_storage, stored_shape, to_storage
from registry import TensorSpec

aten = torch.ops.aten

# PyTorch's core set keeps these whole.
_NORMS = (
    *(aten.native_layer_norm, aten.native_layer_norm_backward, aten.native_group_norm),
    *(aten._native_batch_norm_legit, aten._native_batch_norm_legit_no_training, aten.native_batch_norm),
    *(aten._softmax, aten._log_softmax),
)
_BATCH_NORMS = (aten._native_batch_norm_legit.no_stats, aten._native_batch_norm_legit_no_training.default)
# IREE is known to lack these ops. Listing them saves the failed compile that would find that out.
_NEVER_LOWERED = (
    aten.native_layer_norm_backward,
    aten.native_batch_norm_backward,
    aten._native_batch_norm_legit_functional,
)


def decompositions(rewrite: str | None, lacking: Collection[str]) -> dict[Any, Callable[..., Any]]:
    """Returns the table of decompositions for the export. `lacking` holds names such as `aten.lgamma`."""
    table: dict[Any, Callable[..., Any]] = {op: partial(_mixed_batch_norm, op) for op in _BATCH_NORMS}
    if rewrite == DECOMPOSE or lacking:
        table |= torch.export.default_decompositions().materialize() | get_decompositions(_NORMS)
    table |= get_decompositions(_NEVER_LOWERED) | _decompositions_of(lacking)
    if rewrite == MATMUL:
        table |= rewrites(AsMatmul())
    elif rewrite == FORWARD or "aten.convolution_backward" in lacking:
        table |= rewrites(AsForward())
    return table | {aten.as_strided.default: _as_strided, aten.squeeze.dims: _squeeze}


class DecomposingEarly(TorchFunctionMode):
    """This mode decomposes ops while they are traced.

    Export would skip the decomposition of a composite op that also has a kernel, such as `silu_backward`.
    """

    def __init__(self, lacking: Collection[str]) -> None:
        super().__init__()
        self._table = {
            op: function for op, function in _decompositions_of(lacking).items() if op._can_decompose()
        }

    def __torch_function__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if op is aten.scaled_dot_product_attention.default and len(args) > 3 and args[3] is not None:
            query, key, value, mask, *rest = args  # IREE does not broadcast a mask.
            args = query, key, value, mask.expand(*query.shape[:-1], key.shape[-2]), *rest
        return self._table.get(op, op)(*args, **(kwargs or {}))


def _decompositions_of(names: Collection[str]) -> dict[Any, Callable[..., Any]]:
    """Returns the decompositions of the named ops.

    The names may include core ops that IREE does support, such as `permute`. Their reference decompositions
    are left out, because those use prims, which IREE lacks.
    """
    ops = [op for name in names if (op := getattr(aten, name.removeprefix("aten."), None))]
    table: dict[Any, Callable[..., Any]] = get_decompositions(ops)
    return {
        op: function
        for op, function in table.items()
        if torch.Tag.core not in op.tags or not function.__module__.startswith(REFERENCE_DECOMPOSITIONS)
    }


def respell(node: torch.fx.Node) -> None:
    """Rewrites a node in the form that IREE knows. IREE's tensors are values, so memory layouts are dropped."""
    if node.target in (aten.new_empty_strided.default, aten.new_empty.default):
        node.target, node.args = aten.new_zeros.default, node.args[:2]
    elif node.target is aten.empty_strided.default:
        node.target, node.args = aten.zeros.default, node.args[:1]
    elif node.target is aten._native_batch_norm_legit.no_stats:
        node.target, node.args = aten.native_batch_norm.default, (*node.args[:3], None, None, *node.args[3:])
    elif node.target is aten._native_batch_norm_legit_no_training.default:
        node.target, node.args = aten.native_batch_norm.default, (*node.args[:5], False, *node.args[5:])
        # A CPU returns empty statistics, and IREE insists on one per channel.
        node.meta["val"] = node.meta["val"][0], *(argument.meta["val"] for argument in node.args[3:5])  # type: ignore[union-attr]
    if "memory_format" in node.kwargs:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "memory_format"}


def _mixed_batch_norm(op: Any, x: Tensor, weight: Tensor | None, *rest: Any) -> Any:
    """Computes a batch norm in its parameters' dtype, as PyTorch does.

    IREE cannot compile half-precision data with float32 parameters.
    """
    if weight is None or weight.dtype == x.dtype:
        return NotImplemented
    return tuple(output.to(x.dtype) for output in op(x.to(weight.dtype), weight, *rest))


def _squeeze(tensor: Tensor, dims: Sequence[int]) -> Tensor:
    chosen = {dim % max(tensor.dim(), 1) for dim in dims}
    return tensor.reshape([size for dim, size in enumerate(tensor.shape) if size != 1 or dim not in chosen])


def _as_strided(
    tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Any:
    """Expresses `as_strided` as reshapes and transposes, where that is possible."""
    before = TensorSpec("a tensor", tuple(tensor.shape), "", tensor.stride())
    after = TensorSpec("a view", tuple(shape), "", tuple(strides))
    are_packed_alike = before.elements == before.extent == after.extent == after.elements
    if offset not in (None, tensor.storage_offset()) or not are_packed_alike:
        return NotImplemented
    return from_storage(to_storage(tensor, before).reshape(stored_shape(after)), after)
