"""Watches one call of PyTorch's own kernel, to learn what each input is for: logits, labels or indices."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from farm.core import torch_internals

_DEFAULT_IGNORED_LABEL = -100
# After one of these, a tensor still plays the part of the input that it came from.
_KEEPS_ITS_PART = re.compile(
    r"to|long|int|float|double|contiguous|clone|detach|view|reshape|flatten|(un)?squeeze|expand|transpose|permute"
)
_KEEPS_LOGITS = re.compile(r"mul|div|truediv|add|sub")
_TAKES_LOGITS = re.compile(r".*(softmax|cross_entropy|logsumexp|attention)[a-z_]*(?<!backward_data)|exp")
_TAKES_LABELS = re.compile(r".*(cross_entropy|nll_loss).*")
_TAKES_INDICES = re.compile(r"getitem|index.*|gather|scatter.*|embedding.*|one_hot|take.*|bincount")
_CHOOSES = re.compile(r"topk|sort|argsort|argmax|argmin|multinomial|searchsorted")


class InputUses(TorchFunctionMode):
    """InputUses is a mode that notes which functions each input reaches. Its sets hold positions of inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._kept = list(inputs)  # An address must not be used again while it stands for an input.
        self._origins: dict[int, set[int]] = defaultdict(set)
        for position, tensor in enumerate(inputs):
            self._origins[_address(tensor)].add(position)
        self.logits: set[int] = set()
        self.scores: set[int] = set()
        """The largest elements of these inputs, or of their softmax, choose something such as an expert."""
        self.indices: set[int] = set()
        self.overwritten_places: set[int] = set()
        """If such an index repeats, the answer depends on which write comes last."""
        self.compared: set[int] = set()
        self.ignored_labels: dict[int, int] = {}
        self.chooses = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "").partition(".")[0].strip("_")
        floats, integers = (self._inputs_among((args, kwargs), floating=kind) for kind in (True, False))
        if _KEEPS_ITS_PART.fullmatch(name):
            self._inherit(result, self._inputs_among(args[:1], floating=True) | integers)
        elif _KEEPS_LOGITS.fullmatch(name) or name == "softmax":
            self._inherit(result, floats)
        if _TAKES_LOGITS.fullmatch(name):
            self.logits |= floats
        if _CHOOSES.fullmatch(name):
            self.chooses = True
            self.scores |= floats
        self._note_integers(name, integers, args, kwargs)
        return result

    def _note_integers(self, name: str, integers: set[int], args: Any, kwargs: dict[str, Any]) -> None:
        numbers = [value for value in args if type(value) is int]
        if _TAKES_LABELS.fullmatch(name):
            # ATen takes the reduction and then the ignored label by position.
            stated = numbers[1] if len(numbers) > 1 else _DEFAULT_IGNORED_LABEL
            self.ignored_labels |= dict.fromkeys(integers, kwargs.get("ignore_index", stated))
        elif name in ("eq", "ne") and numbers:
            self.compared |= integers
            self.ignored_labels |= dict.fromkeys(integers, numbers[0]) if numbers[0] < 0 else {}
        elif _TAKES_INDICES.fullmatch(name) or name == "setitem":
            is_table = name in ("getitem", "setitem") or name.startswith(("index", "gather", "scatter"))
            places = self._inputs_among((args[1:], kwargs), floating=False) if is_table else integers
            self.indices |= places
            adds = kwargs.get("accumulate") or kwargs.get("reduce") or any(value is True for value in args)
            if name in ("setitem", "index_copy") or (name in ("index_put", "scatter") and not adds):
                self.overwritten_places |= places

    def _inputs_among(self, values: Any, *, floating: bool) -> set[int]:
        tensors = [leaf for leaf in torch_internals.tree_leaves(values) if isinstance(leaf, Tensor)]
        return {
            position
            for tensor in tensors
            if tensor.is_floating_point() == floating
            for position in self._origins.get(_address(tensor), ())
        }

    def _inherit(self, result: Any, origins: set[int]) -> None:
        if origins and isinstance(result, Tensor):
            self._kept.append(result)
            self._origins[_address(result)] |= origins


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
