"""Watches a reference, to tell the layouts that it asks for from those that PyTorch happened to choose."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from registry.dispatch_mode import LightDispatchMode
from registry.problems.tally import storage_of, tensors_in
from registry.tensors import TensorSpec
from registry.torch_internals import schema_of

_COPIES = {
    f"aten::{name}"
    for name in ("clone", "copy_", "cat", "stack", "repeat", "t_copy", "transpose_copy", "permute_copy")
}


class Layouts:
    """Layouts holds the tensors whose layout the reference chose.

    It chooses one with `contiguous` or a `memory_format`, or by copying into another layout. Elementwise ops pass
    that choice on.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = set(map(storage_of, inputs))
        self._chosen: dict[Any, tuple[int, ...]] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the calls that are made in the block."""
        with _Requests(self), _Copies(self):
            yield

    def choose(self, tensor: Tensor) -> None:
        """Notes that the reference chose this tensor's layout."""
        self._chosen[storage_of(tensor)] = tensor.stride()

    def is_chosen(self, tensor: Tensor) -> bool:
        """Says whether the reference chose this layout. A slice or a transpose of such a tensor does not count."""
        strides = self._chosen.get(storage_of(tensor))
        is_dense = tensor.nbytes == storage_of(tensor).nbytes()
        return strides is not None and (tensor.is_contiguous() or (is_dense and strides == tensor.stride()))

    def required(self, spec: TensorSpec, result: Tensor) -> TensorSpec:
        """Returns the spec that a kernel's output must meet, given the reference's result and its spec."""
        is_chosen = self.is_chosen(result)
        return TensorSpec(
            spec.name,
            spec.shape,
            spec.dtype,
            spec.strides if is_chosen else (),
            any_layout=not is_chosen,
            has_own_memory=storage_of(result) not in self._inputs and spec.extent >= spec.elements,
        )


class _Requests(TorchFunctionMode):
    """This mode sees a request for a layout, even if the tensor already has it and nothing is copied."""

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self._layouts = layouts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        names_format = (kwargs or {}).get("memory_format") not in (None, torch.preserve_format)
        if names_format or func in (Tensor.contiguous, torch.empty_strided, Tensor.new_empty_strided):
            for tensor in tensors_in(result):
                self._layouts.choose(tensor)
        return result


class _Copies(LightDispatchMode):
    """This mode sees the copies that change a layout, such as the one in `reshape`, and elementwise ops."""

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self._layouts = layouts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, operands = schema_of(func).name, tensors_in(args)
        for tensor in tensors_in(result):
            is_rearranged = name in _COPIES and tensor.is_contiguous()
            if is_rearranged and not all(operand.is_contiguous() for operand in operands):
                self._layouts.choose(tensor)
            elif torch.Tag.pointwise in func.tags or name == "aten::_to_copy":
                alike = [operand for operand in operands if operand.shape == tensor.shape]
                if any(
                    self._layouts.is_chosen(operand) and operand.stride() == tensor.stride()
                    for operand in alike
                ):
                    self._layouts.choose(tensor)
        return result
