"""Decides what runs in place of a call. It decides once for each form of call."""

import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from farm.apply_runtime.gpu_settings import check_options_here
from farm.apply_runtime.guarded_kernel import GuardedKernel, Part
from farm.apply_runtime.routes import NO_ROUTES, Route, make_picker, make_tensor_guard
from farm.apply_runtime.shapes import Shapes
from farm.apply_runtime.winners import LoadedWinner, Offer, aten_call, overload_of
from farm.core.errors import log
from farm.core.formatting import first_line
from farm.inputs.capture.recorder import is_capturing_graph
from registry import ParseError, Signature, Target, Unsupported
from registry.catalog import ops, ops_in_view
from registry.errors import RegistryError
from registry.identity import adapted, problem_of
from registry.implementations import select
from registry.ops.aten.calls import describe, map_call
from registry.tensors import Shape
from registry.torch_internals import schema_of

# An argument that changes on every call must not make the list of routes long, because each call searches it.
_MOST_ROUTES_PER_SHAPE = 64
_MOST_SHAPES = 65_536
# After this many forms, the time taken to learn that a form has no winner is subtracted from the time saved.
_FREE_FORMS = 256


class Router:
    """A Router holds the winners and the routes of one overload on one target, and counts its hits and misses."""

    def __init__(self, winners: Mapping[Signature, LoadedWinner]) -> None:
        """Takes the winner for each call of the overload that has one."""
        self._own_winners = winners
        self._ops = ops()
        self._equivalent_winners = {problem_of(case): winner for case, winner in winners.items()}
        first, winner = next(iter(winners.items()))
        self._target, self.overload = winner.target, overload_of(winner.calls[first])
        self.is_cpu = self._target.kind == "cpu"
        self.results = len(schema_of(self.overload).returns)
        self.winners = list(dict.fromkeys(winners.values()))

        ends = [(case, case, winner.calls[case]) for case, winner in winners.items()]
        ends += [
            end
            for winner in self.winners
            for end in winner.range_ends
            if overload_of(end[2]) is self.overload
        ]
        self._shapes, by_position = Shapes(), defaultdict[int, Shapes](Shapes)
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
        self,
        routes: list[Route],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        original: Callable[..., Any],
    ) -> Route:
        """Returns the route for a call of a new form, and adds it to `routes` if it can be kept.

        `original` is PyTorch's own kernel.
        """
        started = time.perf_counter()
        tensor_positions = [
            position for position, argument in enumerate(args) if isinstance(argument, Tensor)
        ]
        tensors = tuple(args[position] for position in tensor_positions)
        constants_of = make_picker(
            [position for position in range(len(args)) if position not in tensor_positions]
        )
        route = Route(
            length=len(args),
            constants_of=constants_of,
            constants=constants_of(args),
            keywords=kwargs,
            tensors_of=make_picker(tensor_positions),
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
                route = self._with_winners(
                    route, cases, tensor_positions, _with_constants(original, args, kwargs)
                )
        routes.append(route := route._replace(are_alike=make_tensor_guard(tensors)))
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
        default: Callable[..., Any],
    ) -> Route:
        """Returns the route with a substitute, if any of the call's cases has a winner.

        A call may be several cases, as a convolution's backward pass is. Those without a winner then run their
        default.
        """
        offers = [self._offer(case) for case in cases]
        if not (taken := list(filter(None, offers))):
            return route
        parts = []
        for case, offer in zip(cases, offers, strict=True):
            if (aten := aten_call(case)) is None:
                return route
            function = offer.function if offer else select(case, self._target)[1]
            inputs = [tensor_positions.index(position) for position in aten.inputs]
            scale = (offer or taken[0]).winner.entry.setting("tolerance_scale")
            parts.append(
                Part(case, function, inputs, aten.outputs, check_options_here(case, self._target, scale))
            )
        served = [(offer.winner, case) for case, offer in zip(cases, offers, strict=True) if offer]
        substitute = GuardedKernel(
            parts,
            default,
            len(tensor_positions),
            self.results,
            functools.partial(_record_failure, served),
            is_thread_safe=all(offer.winner.recipe.is_plain_pytorch for offer in taken),
        )
        for offer in taken:
            offer.winner.was_used = True
        saved_us, winners = sum(offer.saved_us for offer in taken), tuple(offer.winner for offer in taken)
        return route._replace(substitute=substitute, saved_us=saved_us, winners=winners)

    def _offer(self, case: Signature) -> Offer | None:
        """Returns the offer of the case's own winner, or of an equivalent case's, or else of a range that holds the
        case.
        """
        if any(case in winner.failures for winner in self.winners):
            return None
        if winner := self._own_winners.get(case) or self._equivalent_winners.get(problem_of(case)):
            return Offer(
                winner,
                adapted(winner.function, winner.case, case),
                winner.entry.saved_us / winner.entry.count,
            )
        for ranged in self.winners:
            try:
                if offer := ranged.offer_in_range(case):
                    return offer
            except Unsupported:
                continue
            except Exception as error:  # The user's builder may never have seen this size.
                reason = f"its builder raised {type(error).__name__}: {first_line(str(error))}"
                _record_failure([(ranged, case)], reason)
        return None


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


def _with_constants(
    original: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[..., Any]:
    """Returns a function that makes this call with other tensors. It keeps none of the call's own tensors alive."""
    constants = {position: value for position, value in enumerate(args) if not isinstance(value, Tensor)}
    positions = range(len(args))

    def default(*tensors: Tensor) -> Any:
        remaining = iter(tensors)
        return original(
            *[constants[at] if at in constants else next(remaining) for at in positions], **kwargs
        )

    return default


def _record_failure(cases_by_winner: Sequence[tuple[LoadedWinner, Signature]], reason: str) -> None:
    for winner, case in cases_by_winner:
        if not winner.failures:  # A range may fail at hundreds of sizes, and `left_out` lists them all.
            log.warning(
                "farm.apply runs the default in place of the winner for %s: %s", case.command(), reason
            )
        winner.failures[case] = reason
