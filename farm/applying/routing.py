"""Decides once, for each form of call, what runs in its place."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from farm.applying.winners import Winner, aten_call
from registry import ParseError, Signature, Unsupported
from registry.implementations import select
from registry.op import AtenCall
from registry.ops.aten.calls import describe, map_call

Substitute = Callable[[Sequence[Any]], Any]
"""Takes a call's positional arguments, and returns what the op would."""
Route = tuple[list[Any], Mapping[str, Any], Substitute | None]
"""The form of the positional arguments, the keyword arguments, and what runs for them."""

_MOST_ROUTES_PER_SHAPE = 64  # a number that changes on every call must not make each a long search


class Router:
    """For one overload on one kind of device."""

    def __init__(self, winners: Sequence[Winner]) -> None:
        self._name, self._target = winners[0].call.overload, winners[0].target
        self._winners = {each.case: each for each in winners}
        self._shapes = {spec.shape for case in self._winners for spec in (*case.inputs(), *case.outputs())}
        self.overload: Any = functools.reduce(getattr, self._name.split("."), torch.ops.aten)
        self.is_cpu = self._target.kind == "cpu"
        self.routes: dict[tuple[int, ...], list[Route]] = {shape: [] for shape in self._shapes}
        """By the shape of the first argument. A call with another shape has no winner."""
        self.hits = self.misses = 0
        self._gpus = [] if self.is_cpu else _gpus_like_the_current_one()

    def is_on_its_device(self, tensor: Tensor) -> bool:
        return tensor.get_device() in self._gpus

    def add_route(
        self, form: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any], default: Callable[[], Any]
    ) -> Substitute | None:
        """For a call of a new form. `default` makes it with PyTorch's own kernel."""
        routes = self.routes[args[0].shape]
        # Mapping takes a millisecond, which a program whose shapes keep changing should not pay.
        shapes = [each.shape for each in args if isinstance(each, Tensor)][:2]
        if not self._shapes.issuperset(shapes) or len(routes) >= _MOST_ROUTES_PER_SHAPE:
            return None
        try:
            substitute = self._substitute(
                map_call(*describe(self.overload, args, kwargs)).cases, args, default
            )
        except (ParseError, Unsupported):
            substitute = None
        routes.append((form, kwargs, substitute))
        return substitute

    def _substitute(
        self, cases: Sequence[Signature], args: Sequence[Any], default: Callable[[], Any]
    ) -> Substitute | None:
        """A call that is several cases, as a convolution's backward is, runs the default for those that tied."""
        winners = [self._winners[case] for case in cases if case in self._winners]
        if not winners:
            return None
        parts = []
        for case in cases:
            call, winner = aten_call(case), self._winners.get(case)
            assert call is not None
            parts.append((call, winner.function if winner else select(case, self._target)[1]))
        substitute = _joined(parts, len(self.overload._schema.returns))
        if any(spec.any_layout for case in cases for spec in case.outputs()):
            substitute = _laid_out_as(default(), substitute(args), substitute)
        for winner in winners:
            winner.was_used = True
        return substitute


def routers_for(winners: Sequence[Winner]) -> list[Router]:
    grouped = defaultdict(list)
    for winner in winners:
        grouped[winner.call.overload, winner.target].append(winner)
    return [Router(each) for each in grouped.values()]


def _gpus_like_the_current_one() -> list[int]:
    name = torch.cuda.get_device_name()
    return [index for index in range(torch.cuda.device_count()) if torch.cuda.get_device_name(index) == name]


def _joined(parts: Sequence[tuple[AtenCall, Callable[..., Any]]], results: int) -> Substitute:
    if results == 1:
        ((call, function),) = parts
        positions = call.inputs

        def only(args: Sequence[Any]) -> Any:
            result = function(*[args[position] for position in positions])
            return result[0] if isinstance(result, tuple | list) else result

        return only

    def several(args: Sequence[Any]) -> Any:
        joined = [None] * results
        for call, function in parts:
            result = function(*[args[position] for position in call.inputs])
            for position, output in zip(call.outputs, _listed(result), strict=True):
                joined[position] = output
        return tuple(joined)

    return several


def _laid_out_as(expected: Any, got: Any, substitute: Substitute) -> Substitute:
    """The case leaves the layout open, but the program may take views that only PyTorch's own allows."""
    wanted, found = (
        [None if each is None else each.stride() for each in _listed(one)] for one in (expected, got)
    )
    if wanted == found:
        return substitute

    def arranged(args: Sequence[Any]) -> Any:
        outputs = tuple(map(_with_strides, _listed(substitute(args)), wanted))
        return outputs if len(outputs) > 1 else outputs[0]

    return arranged


def _with_strides(tensor: Tensor | None, strides: tuple[int, ...] | None) -> Tensor | None:
    if tensor is None or strides is None:
        return None
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else (result,)
