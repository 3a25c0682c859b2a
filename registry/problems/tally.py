"""Watches a function's calls, to learn what it reads, writes and computes."""

import re
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from registry.dispatch_mode import LightDispatchMode
from registry.problems.arguments import flattened
from registry.torch_internals import schema_of

_GATHERS = re.compile(r"aten::(index|index_select|gather|take|embedding)")
_PRODUCTS = re.compile(r"aten::(mm|addmm|bmm|baddbmm|_scaled_mm|\w*convolution\w*|\w*attention\w*)")
_BAGS = re.compile(r"aten::_embedding_bag(_forward_only)?")
_LOSSES = re.compile(r"aten::nll_loss(2d)?_forward")
_SCATTERS = re.compile(r"aten::_?(index_(copy|put|put_impl|add)|scatter(_add)?)_")


def storage_of(tensor: Tensor) -> Any:
    """Returns a tensor's storage, which all of its views share."""
    return tensor.untyped_storage()


class Tally(LightDispatchMode):
    """A Tally is a dispatch mode that counts the bytes and the elementwise work of the calls made under it."""

    def __init__(self) -> None:
        super().__init__()
        self.read: Counter[Any] = Counter()
        self.written: Counter[Any] = Counter()
        """Both count bytes per storage, but only for the inputs and the tensors that the function holds."""
        self.elementwise = self.largest_elements = 0
        self._made: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        schema = schema_of(func)
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | (
            kwargs or {}
        )
        results, operands = tensors_in(result), tensors_in(given)
        self._made |= set(map(storage_of, results)) - set(map(storage_of, operands))
        if func.is_view or not operands:
            return result
        largest = max(tensor.numel() for tensor in (results or operands))
        if {torch.Tag.pointwise, torch.Tag.reduction} & set(func.tags) or re.search(
            "softmax|norm", schema.name
        ):
            self.elementwise += max(tensor.numel() for tensor in (*results, *operands))
        self.largest_elements = max(self.largest_elements, largest)
        for at, argument in enumerate(schema.arguments):
            # Batch norm's schema does not say that training updates the running statistics.
            writes = argument.alias_info and argument.alias_info.is_write
            writes = writes or (argument.name.startswith("running_") and given.get("training"))
            for tensor in tensors_in(given.get(argument.name)):
                elements, is_overwritten = tensor.numel(), at == 0 and schema.name == "aten::copy_"
                if at == 0 and _GATHERS.fullmatch(schema.name):
                    elements = largest
                elif at == 0 and _BAGS.fullmatch(schema.name):
                    elements = given["indices"].numel() * tensor.shape[-1]
                elif at == 0 and _LOSSES.fullmatch(schema.name):
                    elements = given["target"].numel()
                elif at == 0 and _SCATTERS.fullmatch(schema.name):
                    elements, is_overwritten = max(operand.numel() for operand in tensors_in(args[1:])), True
                if (storage := storage_of(tensor)) not in self._made:
                    size = elements * tensor.element_size()
                    self.read[storage] += 0 if is_overwritten else size
                    self.written[storage] += size if writes else 0
        return result

    def bytes_read_beside(self, inputs: list[Tensor]) -> int:
        """Returns the bytes that were read from other tensors than these."""
        given = set(map(storage_of, inputs))
        return sum(min(size, storage.nbytes()) for storage, size in self.read.items() if storage not in given)

    def moved_bytes(self) -> int:
        """Returns the bytes read plus the bytes written. A byte counts once, however often it was used."""
        return sum(
            min(size, storage.nbytes())
            for counter in (self.read, self.written)
            for storage, size in counter.items()
        )


class ProductTally(LightDispatchMode):
    """A ProductTally has the methods of torch's FLOP counter, but counts one FLOP per element of a product."""

    def __init__(self) -> None:
        super().__init__()
        self._elements: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if _PRODUCTS.fullmatch(name := schema_of(func).name):
            self._elements[name] += sum(tensor.numel() for tensor in tensors_in(result))
        return result

    def get_total_flops(self) -> int:
        """Returns a lower bound on the FLOPs of all products."""
        return self._elements.total()

    def get_flop_counts(self) -> dict[str, Counter[str]]:
        """Returns that bound for each op."""
        return {"Global": self._elements}


def tensors_in(value: Any) -> list[Tensor]:
    """Returns the dense tensors in a nested value."""
    return [leaf for leaf in flattened(value) if isinstance(leaf, Tensor) and leaf.layout == torch.strided]
