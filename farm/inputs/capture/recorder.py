"""Sees each call as it reaches a kernel. What that kernel calls in turn is not seen, so not counted twice."""

from collections import Counter
from typing import Any

from farm.inputs.capture.result import Capture, add_call, reason
from registry import ParseError
from registry.ops.aten.calls import describe, map_call
from registry.torch_internals import TorchDispatchMode, is_composite, is_dispatched, schema_of


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, tuple[str, list[Any]]] = {}
        self._counts: Counter[str] = Counter()
        self._left_out: Counter[tuple[str, str]] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            call = describe(func, args, kwargs)
        except ParseError as error:
            # Under inference_mode, ops that are made of other ops arrive whole.
            with self:
                result = func.decompose(*args, **kwargs) if _is_composite(func) else NotImplemented
            if result is not NotImplemented:
                return result
            self._left_out[reason(schema_of(func).name, error)] += 1
        else:
            self._calls.setdefault(text := repr(call), call)
            self._counts[text] += 1
        return func(*args, **kwargs)

    def result(self) -> Capture:
        """Mapping runs ops of its own, so it waits until the recording is over."""
        result = Capture(left_out=self._left_out.copy())
        for text, (op, values) in self._calls.items():
            try:
                add_call(result, map_call(op, values), self._counts[text])
            except ParseError as error:
                result.left_out[reason(op, error)] += self._counts[text]
        return result


def _is_composite(func: Any) -> bool:
    return is_dispatched(func.name()) and is_composite(func)
