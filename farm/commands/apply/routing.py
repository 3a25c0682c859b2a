"""Decides once, for each form of call, what runs in its place."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import call, itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm.commands.apply.reentry_guard import call_unhooked
from farm.commands.apply.winners import LoadedWinner, aten_call, overload_of
from farm.core.torch_internals import TensorGuards
from farm.kernels.kernel import as_tuple
from registry import ParseError, Signature, Target, Unsupported
from registry.catalog import ops, ops_in_view
from registry.errors import RegistryError
from registry.identity import adapted, problem_of
from registry.implementations import select
from registry.ops.aten.calls import describe, map_call
from registry.torch_internals import schema_of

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
    """For one overload on one target."""

    def __init__(self, winners: Mapping[Signature, LoadedWinner]) -> None:
        """Takes the winner for each call of the overload that has one."""
        self._winners = winners
        self._ops = ops()
        self._shared = {problem_of(case): each for case, each in winners.items()}
        self._shapes = {spec.shape for case in winners for spec in (*case.inputs(), *case.outputs())}
        calls = {case: each.calls[case] for case, each in winners.items()}
        self._target = next(iter(winners.values())).target
        self.overload = overload_of(next(iter(calls.values())))
        self.is_cpu = self._target.kind == "cpu"
        self.results = len(schema_of(self.overload).returns)
        shapes = [
            dict(zip(call.inputs, (spec.shape for spec in case.inputs()), strict=True))
            for case, call in calls.items()
        ]
        common = [position for position in shapes[0] if all(position in each for each in shapes)]
        self.key_arg_index = max(common, key=lambda position: len(shapes[0][position]))
        """The position of the first argument of the highest rank, so not that of a bias."""
        self.routes: dict[tuple[int, ...], list[Route]] = {each[self.key_arg_index]: [] for each in shapes}
        """By that argument's shape. A call with another shape has no winner."""
        self.hits = self.misses = 0

    def add_route(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], default: Callable[[], Any]
    ) -> tuple[Substitute | None, tuple[Tensor, ...]]:
        """For a call of a new form: what to run, and on what. `default` makes it with PyTorch's own kernel."""
        routes = self.routes[args[self.key_arg_index].shape]
        places = [position for position, each in enumerate(args) if isinstance(each, Tensor)]
        tensors = tuple(args[position] for position in places)
        # Mapping takes a millisecond, which a program whose shapes keep changing should not pay.
        if len(routes) >= _MOST_ROUTES_PER_SHAPE or not self._shapes.issuperset(
            each.shape for each in tensors[:2]
        ):
            return None, tensors
        substitute = None
        if self.is_cpu or torch.cuda.get_device_name(tensors[0].device) == torch.cuda.get_device_name():
            with contextlib.suppress(ParseError, Unsupported, RegistryError), ops_in_view(self._ops):
                cases = map_call(*describe(self.overload, args, kwargs)).cases
                substitute = self._substitute(cases, places, tensors, default)
        constants_of = _picker([position for position in range(len(args)) if position not in places])
        tensors_of, are_alike = _picker(places), _likeness(tensors)
        routes.append(
            Route(len(args), constants_of, constants_of(args), kwargs, tensors_of, are_alike, substitute)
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
        winners = [self._winners.get(case) or self._shared.get(problem_of(case)) for case in cases]
        if not any(winners):
            return None
        parts = []
        for case, winner in zip(cases, winners, strict=True):
            if (place := aten_call(case)) is None:
                return None
            function = (
                adapted(winner.function, winner.case, case) if winner else select(case, self._target)[1]
            )
            parts.append((function, _picker([places.index(each) for each in place.inputs]), place.outputs))
            is_whole = self.results == 1 and list(place.inputs) == places
        substitute = function if is_whole else _joined(parts, self.results)
        if any(spec.any_layout for case in cases for spec in case.outputs()):
            substitute = _laid_out_as(
                call_unhooked(default, ()), call_unhooked(substitute, tensors), substitute
            )
        for winner in filter(None, winners):
            winner.was_used = True
        return substitute


def routers_for(winners: Sequence[LoadedWinner]) -> list[Router]:
    """A call's own winner is preferred to that of an equivalent call; then the larger gain is."""
    grouped: defaultdict[tuple[str, Target], dict[Signature, LoadedWinner]] = defaultdict(dict)
    offers = [(case, call, winner) for winner in winners for case, call in winner.calls.items()]
    for case, place, winner in sorted(
        offers, key=lambda each: (each[0] == each[2].case, each[2].entry.gain or 0)
    ):
        grouped[place.overload, winner.target][case] = winner
    return [Router(each) for each in grouped.values()]


def _likeness(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Through the guards of `torch.compile`, which hold on to no tensor."""

    def guard(*tensors: Tensor) -> Callable[..., bool]:
        return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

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
            for position, output in zip(positions, as_tuple(function(*inputs_of(tensors))), strict=True):
                outputs[position] = output
        return tuple(outputs)

    return joined


def _laid_out_as(expected: Any, got: Any, substitute: Substitute) -> Substitute:
    """The case leaves the layout open, but the program may take views that only PyTorch's own allows."""
    wanted, found = (
        [None if each is None else each.stride() for each in as_tuple(one)] for one in (expected, got)
    )
    if wanted == found:
        return substitute

    return lambda *tensors: tuple(map(_with_strides, as_tuple(substitute(*tensors)), wanted))


def _with_strides(tensor: Tensor | None, strides: tuple[int, ...] | None) -> Tensor | None:
    if tensor is None or strides is None:
        return None
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
