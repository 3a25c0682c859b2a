"""Watches a function's calls, to learn what it reads, writes and computes."""

import re
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from registry.problems.arguments import flattened
from registry.torch_internals import TorchDispatchMode, schema_of

_GATHERS = re.compile(r"aten::(index|index_select|gather|take|embedding)")
_SCATTERS = re.compile(r"aten::_?(index_(copy|put|put_impl|add)|scatter(_add)?)_")


def storage_of(tensor: Tensor) -> Any:
    return tensor.untyped_storage()


class Tally(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.read: Counter[Any] = Counter()
        self.written: Counter[Any] = Counter()
        """Bytes by storage, of those that were there before: the inputs, and what the function holds."""
        self.elementwise = self.largest_elements = 0
        self._made: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        schema = schema_of(func)
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | (kwargs or {})
        results, operands = _tensors(result), _tensors(given)
        self._made |= set(map(storage_of, results)) - set(map(storage_of, operands))
        if func.is_view or not operands:
            return result
        largest = max(each.numel() for each in (results or operands))
        if {torch.Tag.pointwise, torch.Tag.reduction} & set(func.tags) or re.search(
            "softmax|norm", schema.name
        ):
            self.elementwise += max(each.numel() for each in (*results, *operands))
        self.largest_elements = max(self.largest_elements, largest)
        for at, argument in enumerate(schema.arguments):
            # Batch norm's schema does not say that training updates the running statistics.
            writes = argument.alias_info and argument.alias_info.is_write
            writes = writes or (argument.name.startswith("running_") and given.get("training"))
            for tensor in _tensors(given.get(argument.name)):
                elements, is_overwritten = tensor.numel(), at == 0 and schema.name == "aten::copy_"
                if at == 0 and _GATHERS.fullmatch(schema.name):
                    elements = largest
                elif at == 0 and _SCATTERS.fullmatch(schema.name):
                    elements, is_overwritten = max(each.numel() for each in _tensors(args[1:])), True
                if (storage := storage_of(tensor)) not in self._made:
                    self.read[storage] += elements * tensor.element_size() * (not is_overwritten)
                    self.written[storage] += elements * tensor.element_size() * bool(writes)
        return result

    def moved_bytes(self) -> int:
        """Each byte once, however often it was used."""
        return sum(
            min(size, storage.nbytes())
            for each in (self.read, self.written)
            for storage, size in each.items()
        )


def _tensors(value: Any) -> list[Tensor]:
    return [each for each in flattened(value) if isinstance(each, Tensor) and each.layout == torch.strided]
