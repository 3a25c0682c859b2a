"""Copies of what a model may change when it is called: its inputs, its attributes, the random state."""

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

# torch's own attributes of a module. Their containers are copied, and the hooks in them are not.
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


class Copier(torch.overrides.TorchFunctionMode):
    """Like `copy.deepcopy`, but it takes tensors from the middle of a graph, and shares the model's modules.

    An object that is met twice has one copy, so tied weights stay tied and `query is key` stays true.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._memo: dict[int, Any] = {id(each): each for each in model.modules()}
        self.gpus: set[int] = set()
        for each in (*model.parameters(), *model.buffers()):
            self._memo[id(each)] = self._tensor(each)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tensor(args[0]) if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cuda:
            self.gpus.add(tensor.device.index)
        # Unlike clone, deepcopy keeps strides that leave gaps or overlap.
        return copy.deepcopy(tensor.detach(), self._memo).requires_grad_(tensor.requires_grad)

    def copy(self, value: Any) -> Any:
        known = len(self._memo)
        try:
            with self:
                return copy.deepcopy(value, self._memo)
        except Exception:  # a lock, an open file or the like, with an error of its own choosing
            while len(self._memo) > known:
                self._memo.popitem()
        return self._around_what_cannot_be_copied(value)

    def _around_what_cannot_be_copied(self, value: Any) -> Any:
        try:
            twin = self._memo[id(value)] = copy.copy(value)
        except Exception:
            return value
        if type(value) is tuple:
            return tuple(map(self.copy, value))
        if isinstance(twin, list):
            twin[:] = map(self.copy, value)
        elif isinstance(twin, dict):
            twin.update({key: self.copy(each) for key, each in value.items()})
        if twin is not value and hasattr(twin, "__dict__"):
            vars(twin).update({name: self.copy(each) for name, each in vars(value).items()})
        return twin


@contextlib.contextmanager
def attributes_copied(model: torch.nn.Module, copier: Copier) -> Iterator[None]:
    """Within it, the model's modules hold copies of their attributes, such as a cache or a step counter."""
    modules = [each for each in model.modules() if not isinstance(each, torch.jit.ScriptModule)]
    originals = [dict(vars(each)) for each in modules]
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
    return {torch.cuda.current_device()} if torch.cuda.is_initialized() else set()


@contextlib.contextmanager
def random_state_kept(gpus: set[int]) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(sorted(gpus)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
