"""Lists the calls in a torch.profiler trace."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.inputs.capture.events import read_trace
from farm.inputs.capture.result import Capture, add_call, add_left_out, reason
from farm.inputs.capture.timeline import Event
from registry import ParseError
from registry.dtypes import COMMON_FLOATS, PROFILER_NAMES
from registry.guesses import Guess
from registry.ops.aten.calls import Mapped, map_recorded

# Some events only group others: autograd's nodes, and names without a namespace. Compiled kernels have no
# namespace either, but count as ops.
_GROUPING_NAMESPACES = ("autograd::", "torch::autograd::")
_COMPILED = ("triton_", "Torch-Compiled Region")
_WRAPPED_SHARE = 0.5
_FLOATING = [PROFILER_NAMES[dtype] for dtype in COMMON_FLOATS]

Reasons = list[tuple[tuple[str, str], int, float]]
"""Each item has a key of `Capture.left_out`, the number of calls, and their time in microseconds."""


def capture_trace(path: str | os.PathLike[str]) -> Capture:
    """Returns the calls in a Chrome trace (`.json` or `.json.gz`) that was recorded with `record_shapes=True`."""
    trace = read_trace(Path(path))
    walk = _Walk(on_device=trace.has_kernels)
    for event in trace.ops.roots():
        for cause, calls, time_us in walk.visit(event)[1]:
            add_left_out(walk.result, cause, calls, time_us)
    walk.result.device = trace.device
    walk.result.missing_us.update(trace.unowned_us)
    for mapped, count in walk.counts.items():
        add_call(walk.result, mapped, count, walk.times_us[mapped])
    return walk.result


class _Walk:
    """A _Walk visits the nested events of a trace, and counts the outermost ops that farm can run."""

    def __init__(self, *, on_device: bool) -> None:
        self.result = Capture(is_device_time=on_device)
        self.times_us: defaultdict[Mapped, float] = defaultdict(float)
        self.counts: Counter[Mapped] = Counter()
        self._outcomes: dict[str, Mapped | tuple[str, str]] = {}
        self._type_by_dims: dict[str, str] = {}
        self._latest_type = "float"

    def visit(self, event: Event) -> tuple[bool, Reasons]:
        """Counts the outermost ops that can run. Returns whether there were any, and what was left out."""
        outcome = self._outcome(event) if _is_op(event.name) else None
        # A custom op that only wraps ATen's is better listed as those, which need no plugin.
        if isinstance(outcome, Mapped) and outcome.line and not event.device_us and self._only_wraps(event):
            outcome = event.name[:80], "wraps other ops"
        if isinstance(outcome, Mapped):
            self.counts[outcome] += 1
            self.times_us[outcome] += self._time_us(event)
            return True, []
        inner = [self.visit(child) for child in event.children]
        found = any(ran for ran, _ in inner)
        if outcome and not found:
            return False, [(outcome, 1, self._time_us(event))]
        if outcome:
            self.result.notes[f"{event.name[:80]} is listed as those of the ops it calls that can run"] += 1
        left_out = [item for _, reasons in inner for item in reasons]
        # On a CPU, only a custom op does work in its own time. For other ops, that time is the cost of calling
        # their parts.
        own_us = event.device_us
        if not self.result.is_device_time and outcome and not event.name.startswith("aten::"):
            own_us = max(0.0, self._time_us(event) - sum(map(self._time_us, event.children)))
        if own_us:
            left_out.append(((event.name[:80], "launches kernels itself"), 0, own_us))
        return found, left_out

    def _time_us(self, event: Event) -> float:
        if self.result.is_device_time:
            return event.device_us + sum(map(self._time_us, event.children))
        return (event.end - event.start) / 1000

    def _only_wraps(self, event: Event) -> bool:
        return sum(map(self._time_us, event.children)) > _WRAPPED_SHARE * self._time_us(event)

    def _outcome(self, event: Event) -> Mapped | tuple[str, str]:
        """Returns the commands for an event, or else the op and the reason why it has none."""
        dims, types, strides, concrete = event.lists
        guessed = False
        if all(isinstance(values, list) for values in event.lists) and len(dims) == len(types) == len(
            concrete
        ):
            self._remember_types(event)
            if guessed := "TensorList" in types:
                triples = zip(dims, types, concrete, strict=True)
                concrete = [self._list_type(d, event) if t == "TensorList" else c for d, t, c in triples]
        text = repr((event.name, dims, types, strides, concrete))
        if text not in self._outcomes:
            try:
                mapped = map_recorded(event.name, dims, types, strides, concrete)
                note = f"traces do not record the dtype of the tensors of {event.name}; it is taken from nearby ops"
                self._outcomes[text] = (
                    replace(mapped, notes=(*mapped.notes, Guess(note))) if guessed else mapped
                )
            except ParseError as error:
                self._outcomes[text] = reason(event.name[:80], error)
        return self._outcomes[text]

    def _remember_types(self, event: Event) -> None:
        for dims, kind in _tensors(event):
            self._type_by_dims[str(dims)] = kind
            if kind in _FLOATING:
                self._latest_type = kind

    def _list_type(self, dims: Any, event: Event) -> str:
        """Guesses the dtype of a tensor list, which traces do not record.

        It takes the dtype of a tensor in a nested op, or else of the latest tensor of the same shape, or else of
        the latest floating-point tensor.
        """
        nested = (kind for child in event.children for _, kind in _tensors(child))
        alike = (self._type_by_dims.get(str(shape)) for shape in (dims if isinstance(dims, list) else ()))
        return next(nested, None) or next(filter(None, alike), self._latest_type)


def _tensors(event: Event) -> list[tuple[Any, str]]:
    dims, types = event.lists[:2]
    pairs = zip(dims, types, strict=False) if isinstance(dims, list) and isinstance(types, list) else ()
    return [
        (shape, kind) for shape, kind in pairs if shape and isinstance(kind, str) and kind != "TensorList"
    ]


def _is_op(name: str) -> bool:
    return name.startswith(_COMPILED) or ("::" in name and not name.startswith(_GROUPING_NAMESPACES))
