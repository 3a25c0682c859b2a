"""Decides once, for each form of call, what runs in its place."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import call, itemgetter, le, sub
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm.apply_runtime.reentry_guard import call_unhooked
from farm.apply_runtime.winners import LoadedWinner, Offer, aten_call, overload_of
from farm.core.errors import log
from farm.core.torch_internals import TensorGuards
from farm.inputs.capture.recorder import is_capturing_graph
from farm.kernels.kernel import as_tuple
from registry import ParseError, Signature, Target, Unsupported
from registry.catalog import ops, ops_in_view
from registry.errors import RegistryError
from registry.identity import adapted, problem_of
from registry.implementations import select
from registry.ops.aten.calls import describe, map_call
from registry.tensors import Shape
from registry.torch_internals import schema_of

Substitute = Callable[..., Any]
"""Takes the tensors among a call's arguments."""
Picker = Callable[[Sequence[Any]], tuple[Any, ...]]

_MOST_ROUTES_PER_SHAPE = 64  # a number that changes on every call must not make each a long search
_MOST_SHAPES = 65_536
_FREE_FORMS = 256  # beyond these, the time to learn that a form has no winner counts as lost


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
    saved_us: float
    winners: tuple[LoadedWinner, ...]


NO_ROUTES: list[Route] = []
"""Stands for a shape that no winner has."""


class _Shapes:
    """Some exact shapes, and all that lie between the two ends of a range."""

    def __init__(self) -> None:
        self._exact: set[Shape] = set()
        self._spans: set[tuple[Shape, Shape]] = set()

    def add(self, low: Shape, high: Shape) -> None:
        if low == high:
            self._exact.add(low)
        else:
            self._spans.add((low, high))

    def __len__(self) -> int:
        return len(self._exact) + sum(max(map(sub, high, low)) for low, high in self._spans)

    def __contains__(self, shape: Shape) -> bool:
        return shape in self._exact or any(
            len(low) == len(shape) and all(map(le, low, shape)) and all(map(le, shape, high))
            for low, high in self._spans
        )


class Router:
    """For one overload on one target."""

    def __init__(self, winners: Mapping[Signature, LoadedWinner]) -> None:
        """Takes the winner for each call of the overload that has one."""
        self._winners = winners
        self._ops = ops()
        self._shared = {problem_of(case): each for case, each in winners.items()}
        first, winner = next(iter(winners.items()))
        self._target, self.overload = winner.target, overload_of(winner.calls[first])
        self.is_cpu = self._target.kind == "cpu"
        self.results = len(schema_of(self.overload).returns)
        self._distinct = list(dict.fromkeys(winners.values()))

        ends = [(case, case, each.calls[case]) for case, each in winners.items()]
        ends += [
            end for each in self._distinct for end in each.range_ends if overload_of(end[2]) is self.overload
        ]
        self._shapes, by_position = _Shapes(), defaultdict[int, _Shapes](_Shapes)
        for low, high, place in ends:
            for a, b in zip((*low.inputs(), *low.outputs()), (*high.inputs(), *high.outputs()), strict=True):
                self._shapes.add(a.shape, b.shape)
            for position, a, b in zip(place.inputs, low.inputs(), high.inputs(), strict=True):
                by_position[position].add(a.shape, b.shape)
        ranks = {at: len(spec.shape) for at, spec in zip(ends[0][2].inputs, first.inputs(), strict=True)}
        common = [position for position in ranks if all(position in place.inputs for *_, place in ends)]
        self.key_arg_index = max(common, key=lambda position: (ranks[position], len(by_position[position])))
        """Of the arguments of the highest rank, so not a bias, the one whose shape tells most calls apart."""
        self._key_shapes = by_position[self.key_arg_index]
        self.routes: dict[Shape, list[Route]] = {}
        """By that argument's shape."""
        self.hits = self.misses = self._forms = 0
        self.saved_us = 0.0
        """What all hits have saved, by the database's times."""
        self._has_warned_of_capture = False

    def add_shape(self, shape: Shape) -> list[Route]:
        routes = [] if shape in self._key_shapes else NO_ROUTES
        if routes is not NO_ROUTES or len(self.routes) < _MOST_SHAPES:
            self.routes[shape] = routes
        return routes

    def add_route(
        self, routes: list[Route], args: Sequence[Any], kwargs: Mapping[str, Any], default: Callable[[], Any]
    ) -> Route:
        """For a call of a new form. `default` makes it with PyTorch's own kernel."""
        started = time.perf_counter()
        places = [position for position, each in enumerate(args) if isinstance(each, Tensor)]
        tensors = tuple(args[position] for position in places)
        constants_of = _picker([position for position in range(len(args)) if position not in places])
        route = Route(
            len(args), constants_of, constants_of(args), kwargs, _picker(places), bool, None, 0.0, ()
        )
        if len(routes) >= _MOST_ROUTES_PER_SHAPE:
            return route
        # Mapping takes a millisecond, which a program whose shapes keep changing should not pay.
        may_have_winner = all(tensor.shape in self._shapes for tensor in tensors[:2])
        if may_have_winner and is_capturing_graph():
            # Trial calls would be recorded in the graph, and a winner's first call may compile or wait.
            # The route is not kept, so that a later call of this form is matched.
            self._warn_of_capture()
            return route
        if may_have_winner and (
            self.is_cpu or torch.cuda.get_device_name(tensors[0].device) == torch.cuda.get_device_name()
        ):
            with contextlib.suppress(ParseError, Unsupported, RegistryError), ops_in_view(self._ops):
                mapped = map_call(*describe(self.overload, args, kwargs))
                cases = mapped.as_called if any(map(self._offer, mapped.as_called)) else mapped.cases
                route = self._served(route, cases, places, tensors, default)
        routes.append(route := route._replace(are_alike=_likeness(tensors)))
        self._forms += 1
        if route.substitute is None and self._forms > _FREE_FORMS:
            self.saved_us -= 1e6 * (time.perf_counter() - started)
        return route

    def _warn_of_capture(self) -> None:
        if not self._has_warned_of_capture:
            self._has_warned_of_capture = True
            log.warning(
                "farm.apply first met a call of %s during a graph capture, so the graph keeps PyTorch's "
                "kernel for it; run the model once inside the `with` before you capture it",
                self.overload,
            )

    def _served(
        self,
        route: Route,
        cases: Sequence[Signature],
        places: list[int],
        tensors: Sequence[Tensor],
        default: Callable[[], Any],
    ) -> Route:
        """A call that is several cases, as a convolution's backward is, runs the default for those that tied."""
        offers = [self._offer(case) for case in cases]
        if not any(offers):
            return route
        parts = []
        for case, offer in zip(cases, offers, strict=True):
            if (place := aten_call(case)) is None:
                return route
            function = offer.function if offer else select(case, self._target)[1]
            parts.append((function, _picker([places.index(each) for each in place.inputs]), place.outputs))
            is_whole = self.results == 1 and list(place.inputs) == places
        substitute = function if is_whole else _joined(parts, self.results)
        if any(spec.any_layout for case in cases for spec in case.outputs()):
            expected = call_unhooked(default, ())
            with contextlib.suppress(Exception):  # the call itself will raise it
                substitute = _laid_out_as(expected, call_unhooked(substitute, tensors), substitute)
        taken = list(filter(None, offers))
        for offer in taken:
            offer.winner.was_used = True
        saved_us, winners = sum(each.saved_us for each in taken), tuple(each.winner for each in taken)
        return route._replace(substitute=substitute, saved_us=saved_us, winners=winners)

    def _offer(self, case: Signature) -> Offer | None:
        if winner := self._winners.get(case) or self._shared.get(problem_of(case)):
            return Offer(
                winner,
                adapted(winner.function, winner.case, case),
                winner.entry.saved_us / winner.entry.count,
            )
        return next(filter(None, (each.offer_in_range(case) for each in self._distinct)), None)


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
