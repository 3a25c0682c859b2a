"""Decides once, for each form of call, what runs in its place."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, call, itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm.applying.shielding import shielded
from farm.applying.winners import Winner, aten_call
from registry import ParseError, Signature, Unsupported
from registry.implementations import select
from registry.ops.aten.calls import describe, map_call

Substitute = Callable[..., Any]
"""Takes the tensors among a call's arguments."""
Picker = Callable[[Sequence[Any]], tuple[Any, ...]]

_MOST_ROUTES_PER_SHAPE = 64  # a number that changes on every call must not make each a long search


class Route(NamedTuple):
    """One form of call. Every part of the comparison is native code, since each call pays for it."""

    length: int
    constants_of: Picker
    constants: tuple[Any, ...]
    keywords: Mapping[str, Any]
    tensors_of: Picker
    are_alike: Callable[..., bool]
    """Whether tensors have the first call's shapes, strides, dtypes and device."""
    substitute: Substitute | None


class Router:
    """For one overload on one kind of device."""

    def __init__(self, winners: Sequence[Winner]) -> None:
        self._target, self._winners = winners[0].target, {each.case: each for each in winners}
        self._shapes = {spec.shape for case in self._winners for spec in (*case.inputs(), *case.outputs())}
        self.overload: Any = attrgetter(winners[0].call.overload)(torch.ops.aten)
        self.is_cpu = self._target.kind == "cpu"
        self.results = len(self.overload._schema.returns)
        shapes = [
            dict(zip(each.call.inputs, (spec.shape for spec in each.case.inputs()), strict=True))
            for each in winners
        ]
        common = [position for position in shapes[0] if all(position in each for each in shapes)]
        self.telling = max(common, key=lambda position: len(shapes[0][position]))
        """The position of the first argument of the highest rank, so not that of a bias."""
        self.routes: dict[tuple[int, ...], list[Route]] = {each[self.telling]: [] for each in shapes}
        """By that argument's shape. A call with another shape has no winner."""
        self.hits = self.misses = 0

    def add_route(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], default: Callable[[], Any]
    ) -> tuple[Substitute | None, tuple[Tensor, ...]]:
        """For a call of a new form: what to run, and on what. `default` makes it with PyTorch's own kernel."""
        routes = self.routes[args[self.telling].shape]
        places = [position for position, each in enumerate(args) if isinstance(each, Tensor)]
        tensors = tuple(args[position] for position in places)
        # Mapping takes a millisecond, which a program whose shapes keep changing should not pay.
        if len(routes) >= _MOST_ROUTES_PER_SHAPE or not self._shapes.issuperset(
            each.shape for each in tensors[:2]
        ):
            return None, tensors
        substitute = None
        if self.is_cpu or torch.cuda.get_device_name(tensors[0].device) == torch.cuda.get_device_name():
            with contextlib.suppress(ParseError, Unsupported):
                cases = map_call(*describe(self.overload, args, kwargs)).cases
                substitute = self._substitute(cases, places, tensors, default)
        constants_of = _picker([position for position in range(len(args)) if position not in places])
        routes.append(
            Route(
                len(args),
                constants_of,
                constants_of(args),
                kwargs,
                _picker(places),
                _likeness(tensors),
                substitute,
            )
        )
        return substitute, tensors

    def _substitute(
        self,
        cases: Sequence[Signature],
        places: list[int],
        tensors: Sequence[Tensor],
        default: Callable[[], Any],
    ) -> Substitute | None:
        """A call that is several cases, as a convolution's backward is, runs the default for those that tied."""
        winners = [self._winners[case] for case in cases if case in self._winners]
        if not winners:
            return None
        parts = []
        for case in cases:
            place, winner = aten_call(case), self._winners.get(case)
            assert place is not None
            function = winner.function if winner else select(case, self._target)[1]
            parts.append((function, _picker([places.index(each) for each in place.inputs]), place.outputs))
        is_whole = self.results == 1 and list(winners[0].call.inputs) == places
        substitute = winners[0].function if is_whole else _joined(parts, self.results)
        if any(spec.any_layout for case in cases for spec in case.outputs()):
            substitute = _laid_out_as(shielded(default, ()), shielded(substitute, tensors), substitute)
        for winner in winners:
            winner.was_used = True
        return substitute


def routers_for(winners: Sequence[Winner]) -> list[Router]:
    grouped = defaultdict(list)
    for winner in winners:
        grouped[winner.call.overload, winner.target].append(winner)
    return [Router(each) for each in grouped.values()]


def _likeness(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Through the guards of `torch.compile`, which hold on to no tensor."""

    def guard(*tensors: Tensor) -> Callable[..., bool]:
        guards: Any = torch._C._dynamo.guards
        return guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    if len(set(map(id, tensors))) == len(tensors):
        return guard(*tensors)
    checks = list(map(guard, tensors))  # one guard refuses a tensor that is passed twice
    return lambda *others: all(map(call, checks, others))


def _picker(positions: Sequence[int]) -> Picker:
    """Always gives a tuple, which `itemgetter` does not for fewer than two positions."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _joined(parts: Sequence[tuple[Callable[..., Any], Picker, Sequence[int]]], results: int) -> Substitute:
    def joined(*tensors: Tensor) -> tuple[Any, ...]:
        outputs = [None] * results
        for function, inputs_of, positions in parts:
            for position, output in zip(positions, _listed(function(*inputs_of(tensors))), strict=True):
                outputs[position] = output
        return tuple(outputs)

    return joined


def _laid_out_as(expected: Any, got: Any, substitute: Substitute) -> Substitute:
    """The case leaves the layout open, but the program may take views that only PyTorch's own allows."""
    wanted, found = (
        [None if each is None else each.stride() for each in _listed(one)] for one in (expected, got)
    )
    if wanted == found:
        return substitute

    return lambda *tensors: tuple(map(_with_strides, _listed(substitute(*tensors)), wanted))


def _with_strides(tensor: Tensor | None, strides: tuple[int, ...] | None) -> Tensor | None:
    if tensor is None or strides is None:
        return None
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _listed(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple) else (result,)
