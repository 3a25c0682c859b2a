"""Decides what runs in place of a call. It decides once for each form of call.

Two calls have the same form if their tensors have the same shapes, strides, dtypes and device, and their other
arguments are equal.
"""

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
"""A Substitute runs in place of a call. It takes only the tensors among the call's arguments."""
Picker = Callable[[Sequence[Any]], tuple[Any, ...]]

# An argument that changes on every call must not make the list of routes long, because each call searches it.
_MOST_ROUTES_PER_SHAPE = 64
_MOST_SHAPES = 65_536
# After this many forms, the time taken to learn that a form has no winner is subtracted from the time saved.
_FREE_FORMS = 256


class Route(NamedTuple):
    """A Route recognises one form of call, and holds what to run for it.

    Every part of the comparison is native code, because each call pays for it.
    """

    length: int
    constants_of: Picker
    constants: tuple[Any, ...]
    keywords: Mapping[str, Any]
    tensors_of: Picker
    are_alike: Callable[..., bool]
    """This says whether tensors have the shapes, strides, dtypes and device that those of the first call had."""
    substitute: Substitute | None
    saved_us: float
    winners: tuple[LoadedWinner, ...]


NO_ROUTES: list[Route] = []
"""This list stands for the routes of a shape that no winner has."""


class _Shapes:
    """A _Shapes set holds some exact shapes, and all the shapes between the two ends of each range."""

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
    """A Router holds the winners and the routes of one overload on one target, and counts its hits and misses."""

    def __init__(self, winners: Mapping[Signature, LoadedWinner]) -> None:
        """Takes the winner for each call of the overload that has one."""
        self._winners = winners
        self._ops = ops()
        self._equivalent_winners = {problem_of(case): winner for case, winner in winners.items()}
        first, winner = next(iter(winners.items()))
        self._target, self.overload = winner.target, overload_of(winner.calls[first])
        self.is_cpu = self._target.kind == "cpu"
        self.results = len(schema_of(self.overload).returns)
        self._distinct_winners = list(dict.fromkeys(winners.values()))

        ends = [(case, case, winner.calls[case]) for case, winner in winners.items()]
        ends += [
            end
            for winner in self._distinct_winners
            for end in winner.range_ends
            if overload_of(end[2]) is self.overload
        ]
        self._shapes, by_position = _Shapes(), defaultdict[int, _Shapes](_Shapes)
        for low, high, aten in ends:
            for low_spec, high_spec in zip(
                (*low.inputs(), *low.outputs()), (*high.inputs(), *high.outputs()), strict=True
            ):
                self._shapes.add(low_spec.shape, high_spec.shape)
            for position, low_spec, high_spec in zip(aten.inputs, low.inputs(), high.inputs(), strict=True):
                by_position[position].add(low_spec.shape, high_spec.shape)
        ranks = {
            position: len(spec.shape)
            for position, spec in zip(ends[0][2].inputs, first.inputs(), strict=True)
        }
        common = [position for position in ranks if all(position in aten.inputs for *_, aten in ends)]
        self.key_arg_index = max(common, key=lambda position: (ranks[position], len(by_position[position])))
        """Routes are looked up by this argument's shape.

        Among the arguments of the highest rank, which excludes a bias, it is the one whose shape tells most calls
        apart.
        """
        self._key_shapes = by_position[self.key_arg_index]
        self.routes: dict[Shape, list[Route]] = {}
        """These are the routes, by the shape of that argument."""
        self.hits = self.misses = self._forms = 0
        self.saved_us = 0.0
        """This is the time that all hits have saved, according to the database's times."""
        self._has_warned_of_capture = False

    def add_shape(self, shape: Shape) -> list[Route]:
        """Returns the list of routes for a new shape of the key argument, or `NO_ROUTES` if no winner has that
        shape.
        """
        routes = [] if shape in self._key_shapes else NO_ROUTES
        if routes is not NO_ROUTES or len(self.routes) < _MOST_SHAPES:
            self.routes[shape] = routes
        return routes

    def add_route(
        self, routes: list[Route], args: Sequence[Any], kwargs: Mapping[str, Any], default: Callable[[], Any]
    ) -> Route:
        """Returns the route for a call of a new form, and adds it to `routes` if it can be kept.

        `default` makes the call with PyTorch's own kernel.
        """
        started = time.perf_counter()
        tensor_positions = [
            position for position, argument in enumerate(args) if isinstance(argument, Tensor)
        ]
        tensors = tuple(args[position] for position in tensor_positions)
        constants_of = _picker(
            [position for position in range(len(args)) if position not in tensor_positions]
        )
        route = Route(
            length=len(args),
            constants_of=constants_of,
            constants=constants_of(args),
            keywords=kwargs,
            tensors_of=_picker(tensor_positions),
            are_alike=bool,  # A real guard is made below, and only for a route that is kept.
            substitute=None,
            saved_us=0.0,
            winners=(),
        )
        if len(routes) >= _MOST_ROUTES_PER_SHAPE:
            return route
        # Mapping a call to its cases takes a millisecond, which a program whose shapes keep changing should not
        # pay.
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
                route = self._with_winners(route, cases, tensor_positions, tensors, default)
        routes.append(route := route._replace(are_alike=_make_tensor_guard(tensors)))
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

    def _with_winners(
        self,
        route: Route,
        cases: Sequence[Signature],
        tensor_positions: list[int],
        tensors: Sequence[Tensor],
        default: Callable[[], Any],
    ) -> Route:
        """Returns the route with a substitute, if any of the call's cases has a winner.

        A call may be several cases, as a convolution's backward pass is. Those without a winner then run their
        default.
        """
        offers = [self._offer(case) for case in cases]
        if not any(offers):
            return route
        parts = []
        for case, offer in zip(cases, offers, strict=True):
            if (aten := aten_call(case)) is None:
                return route
            function = offer.function if offer else select(case, self._target)[1]
            parts.append(
                (
                    function,
                    _picker([tensor_positions.index(position) for position in aten.inputs]),
                    aten.outputs,
                )
            )
            is_whole = self.results == 1 and list(aten.inputs) == tensor_positions
        substitute = function if is_whole else _join_parts(parts, self.results)
        if any(spec.any_layout for case in cases for spec in case.outputs()):
            expected = call_unhooked(default, ())
            with contextlib.suppress(Exception):  # The real call will raise the error again.
                substitute = _match_layout(expected, call_unhooked(substitute, tensors), substitute)
        taken = list(filter(None, offers))
        for offer in taken:
            offer.winner.was_used = True
        saved_us, winners = sum(offer.saved_us for offer in taken), tuple(offer.winner for offer in taken)
        return route._replace(substitute=substitute, saved_us=saved_us, winners=winners)

    def _offer(self, case: Signature) -> Offer | None:
        """Returns the offer of the case's own winner, or of an equivalent case's, or else of a range that holds the
        case.
        """
        if winner := self._winners.get(case) or self._equivalent_winners.get(problem_of(case)):
            return Offer(
                winner,
                adapted(winner.function, winner.case, case),
                winner.entry.saved_us / winner.entry.count,
            )
        return next(filter(None, (ranged.offer_in_range(case) for ranged in self._distinct_winners)), None)


def routers_for(winners: Sequence[LoadedWinner]) -> list[Router]:
    """Returns a router for each overload and target that has a winner.

    A call's own winner is preferred to that of an equivalent call. After that, the larger gain is preferred.
    """
    grouped: defaultdict[tuple[str, Target], dict[Signature, LoadedWinner]] = defaultdict(dict)
    offers = [(case, call, winner) for winner in winners for case, call in winner.calls.items()]
    for case, aten, winner in sorted(
        offers, key=lambda offer: (offer[0] == offer[2].case, offer[2].entry.gain or 0)
    ):
        grouped[aten.overload, winner.target][case] = winner
    return [Router(by_case) for by_case in grouped.values()]


def _make_tensor_guard(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Returns a function that tests whether other tensors have the same shapes, strides, dtypes and device.

    It uses the guards of `torch.compile`, which keep no reference to a tensor.
    """

    def guard(*tensors: Tensor) -> Callable[..., bool]:
        return TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    if len(set(map(id, tensors))) == len(tensors):
        return guard(*tensors)
    # A single guard refuses a tensor that is passed twice, so each tensor gets its own.
    checks = list(map(guard, tensors))
    return lambda *others: all(map(call, checks, others))


def _picker(positions: Sequence[int]) -> Picker:
    """Returns a function that picks these positions as a tuple.

    `itemgetter` alone gives a tuple only for two or more.
    """
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _join_parts(
    parts: Sequence[tuple[Callable[..., Any], Picker, Sequence[int]]], results: int
) -> Substitute:
    """Returns a substitute that runs each part on its inputs, and puts its outputs at their positions."""

    def joined(*tensors: Tensor) -> tuple[Any, ...]:
        outputs = [None] * results
        for function, inputs_of, positions in parts:
            for position, output in zip(positions, as_tuple(function(*inputs_of(tensors))), strict=True):
                outputs[position] = output
        return tuple(outputs)

    return joined


def _match_layout(expected: Any, got: Any, substitute: Substitute) -> Substitute:
    """Returns a substitute whose outputs have the strides that PyTorch's own kernel gave.

    The case allows any layout, but the program may take views that work only with PyTorch's.
    """
    wanted, found = (
        [None if output is None else output.stride() for output in as_tuple(result)]
        for result in (expected, got)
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
