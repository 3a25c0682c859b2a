"""Protects what a model may change when it is called: its inputs, its attributes and the random state."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

# torch gives every module these attributes. Their containers are copied, but the hooks in them are not.
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


class Copier(torch.overrides.TorchFunctionMode):
    """A Copier works like `copy.deepcopy`, but it accepts tensors from the middle of an autograd graph, and it
    does not copy the model's modules.

    An object that is met twice has one copy, so tied weights stay tied and `query is key` stays true.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._memo: dict[int, Any] = {id(module): module for module in model.modules()}
        self.gpus: set[int] = set()
        for tensor in (*model.parameters(), *model.buffers()):
            self._memo[id(tensor)] = self._tensor(tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tensor(args[0]) if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            self.gpus.add(tensor.device.index)
        # Unlike clone, deepcopy keeps strides that leave gaps or overlap.
        return copy.deepcopy(tensor.detach(), self._memo).requires_grad_(tensor.requires_grad)

    def copy(self, value: Any) -> Any:
        """Returns a deep copy of the value. Parts that cannot be copied are shared with the original."""
        known = len(self._memo)
        try:
            with self:
                return copy.deepcopy(value, self._memo)
        # A lock, an open file or the like cannot be copied, and may raise any kind of error.
        except Exception:
            while len(self._memo) > known:
                self._memo.popitem()
        return self._copy_part_by_part(value)

    def _copy_part_by_part(self, value: Any) -> Any:
        """Makes a shallow copy of a value, and then copies each of its parts that can be copied."""
        try:
            duplicate = self._memo[id(value)] = copy.copy(value)
        except Exception:
            return value
        if type(value) is tuple:
            return tuple(map(self.copy, value))
        if isinstance(duplicate, list):
            duplicate[:] = map(self.copy, value)
        elif isinstance(duplicate, dict):
            duplicate.update({key: self.copy(part) for key, part in value.items()})
        if duplicate is not value and hasattr(duplicate, "__dict__"):
            vars(duplicate).update({name: self.copy(part) for name, part in vars(value).items()})
        return duplicate


@contextlib.contextmanager
def copy_attributes(model: torch.nn.Module, copier: Copier) -> Iterator[None]:
    """Gives the model's modules copies of their attributes, such as a cache or a step counter, inside the block."""
    modules = [module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)]
    originals = [dict(vars(module)) for module in modules]
    try:
        for module, attributes in zip(modules, originals, strict=True):
            for name, value in attributes.items():
                vars(module)[name] = copy.copy(value) if name in _OF_EVERY_MODULE else copier.copy(value)
        yield
    finally:
        for module, attributes in zip(modules, originals, strict=True):
            vars(module).clear()
            vars(module).update(attributes)


def gpus_in_use() -> set[int]:
    """Returns the index of the current GPU, or an empty set if this process has not used a GPU."""
    return {torch.cuda.current_device()} if torch.cuda.is_initialized() else set()


@contextlib.contextmanager
def keep_random_state(gpus: set[int]) -> Iterator[None]:
    """Restores the random state of Python, NumPy, torch and these GPUs when the block ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(sorted(gpus)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
