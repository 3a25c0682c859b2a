"""Records the scores behind a model's tokens, and makes later calls of the model choose the same tokens.

Once one token differs, all that follows differs too. So two calls can be compared only if they make the same choices.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# These methods take a tensor's values out of torch, where farm cannot see what is decided from them.
_EXITS = ("numpy", "tolist", "item", "__array__", "__bool__", "__float__", "__int__")


class Decision(NamedTuple):
    """A Decision is one call that turns floating-point scores into a choice, as `argmax` does."""

    scores: Tensor
    choices: list[Any]
    """These are the parts of the call's result that are not floating-point tensors."""


class Decisions(TorchFunctionMode):
    """Decisions is a context that records each decision of a model.

    It is a function mode, because `farm.apply` does not replace attention or `linear` under a dispatch mode.
    """

    def __init__(self, to_repeat: Sequence[Decision] = ()) -> None:
        """The model gets the choices of `to_repeat` in place of its own, which are still recorded."""
        super().__init__()
        self._to_repeat = to_repeat
        self.made: list[Decision] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        scores, name = args[0] if args else (kwargs or {}).get("input"), getattr(func, "__name__", "")
        if not (isinstance(scores, Tensor) and scores.is_floating_point() and _has_values(scores)):
            return result
        parts = list(result) if isinstance(result, tuple) else [result]
        positions = [position for position, part in enumerate(parts) if name in _EXITS or _is_whole(part)]
        if not positions or name.endswith("_like") or name.startswith("new_"):
            return result
        scores = scores.detach().to("cpu", copy=True)
        if name == "multinomial":  # Rounding moves the logits evenly, and the probabilities by a factor.
            scores = scores.float().clamp_min(torch.finfo(scores.dtype).tiny).log().where(scores > 0, -1e9)
        earlier = self._to_repeat[len(self.made) : len(self.made) + 1]
        self.made.append(decision := Decision(scores, [_copy(parts[position]) for position in positions]))
        if not earlier or not _is_alike(earlier[0], decision) or not is_changed(earlier[0], decision):
            return result
        for position, choice in zip(positions, earlier[0].choices, strict=True):
            parts[position] = _copy(choice)
        return type(result)(parts) if isinstance(result, tuple) else parts[0]


def is_changed(first: Decision, second: Decision) -> bool:
    """Says whether two calls chose differently."""
    return not _is_alike(first, second) or not all(
        torch.equal(one, other) if isinstance(one, Tensor) else np.array_equal(one, other)
        for one, other in zip(first.choices, second.choices, strict=True)
    )


def _is_alike(first: Decision, second: Decision) -> bool:
    kinds = [list(map(type, decision.choices)) for decision in (first, second)]
    return first.scores.shape == second.scores.shape and kinds[0] == kinds[1]


def _has_values(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)


def _is_whole(part: object) -> bool:
    return isinstance(part, Tensor) and not (part.is_floating_point() or part.is_complex())


def _copy(choice: Any) -> Any:
    return choice.clone() if isinstance(choice, Tensor) else copy.deepcopy(choice)
