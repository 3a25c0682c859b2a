"""Captures a model's calls, and checks and times winners inside it. This runs in the model's own process."""

import contextlib
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch

from farm.apply_runtime.hooks import Hooks
from farm.apply_runtime.kernels import Around
from farm.apply_runtime.routing import Route, routers_for
from farm.apply_runtime.winners import LoadedWinner, load_winners
from farm.core.formatting import first_line
from farm.core.settings import Settings
from farm.host.memory import last_cache_bytes
from farm.inputs.capture.copies import gpus_in_use, keep_random_state
from farm.inputs.capture.model import capture_call
from farm.inputs.capture.recorder import timed
from farm.models.agreement import CALL_LIMITS, MODEL_LIMITS, ROUNDING_LIMITS, difference, outputs_of
from farm.models.findings import (
    CallTimes,
    CaptureCalls,
    CheckWinners,
    Finding,
    ModelCalls,
    ModelStep,
    TimeCalls,
    WinnerChecks,
)
from farm.models.graphs import refusing_graphs
from farm.models.output_check import OutputCheck
from farm.stats.race_rule import LEAST_CONFIRMING_ROUNDS, RaceRule
from farm.stats.rounds import run_rounds
from farm.stats.samples import Sample, times_of
from farm.store.cache.folder import Cache
from farm.store.database.entry import Entry
from farm.store.database.reading import Database
from registry.dtypes import HALVES

_PAIRS = RaceRule(
    least_rounds=LEAST_CONFIRMING_ROUNDS,
    rounds_to_converge=13,
    most_rounds=400,
    seconds_per_entrant=8.0,
    precision=0.01,
    drops_losers=False,
)
_SCREENING_CALLS = 6
_NO_EVIDENCE = "the model returns nothing that could be compared; make it return its outputs or its loss"


class ModelUnderTest:
    """A ModelUnderTest holds a function that calls a model once, and does the steps of tuning with it."""

    def __init__(
        self,
        call: Callable[[], Any],
        settings: Settings,
        cache: Cache,
        on_call: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_call` is called before every call of the model, so that a worker can restart its time limit."""
        self._function, self._settings, self._cache, self._on_call = call, settings, cache, on_call

    def run_step(self, step: ModelStep[Finding]) -> Finding:
        """Does one step with the model, and returns what it found."""
        match step:
            case CaptureCalls():
                return cast(Finding, self._capture())
            case CheckWinners():
                return cast(Finding, self._check_winners(step.entries))
            case TimeCalls():
                return cast(Finding, self._time_calls(step.entries))
        raise TypeError(f"{step} is not a step that a model can do")

    def _capture(self) -> ModelCalls:
        # The first call may do work that no later call does, so it is not captured.
        self._call()
        found = capture_call(lambda: self._call()[0], backward=False)
        # A stall in one capture must not make an op seem slow.
        again = capture_call(lambda: self._call()[0], backward=False)
        is_on_gpu = found.working_set["cuda"] > 0
        # Such a model's weights leave the cache between two calls of an op, so its cases are timed that way too.
        is_streamed = found.working_set["cpu"] > last_cache_bytes() // 2
        return ModelCalls(
            commands=dict(found.commands),
            times_us={
                command: min(time_us, again.times_us.get(command, 0.0))
                for command, time_us in found.times_us.items()
                if command not in found.shared
            },
            guesses=found.guesses,
            coverage=found.coverage,
            missing=found.missing(),
            settings=_gpu_arithmetic_settings()
            if is_on_gpu
            else {"device": "cpu", "cpu_cache": "weights" if is_streamed else "warm"},
            default_us=statistics.median(self._call()[1] for _ in range(3)),
        )

    def _check_winners(self, entries: Sequence[Entry]) -> WinnerChecks:
        """Checks and times each winner where the model calls it, so with the model's own values and cache state."""
        winners, left_out = load_winners(Database("the search's result", tuple(entries)), self._cache)
        faults = {entry.key: left_out[entry.command] for entry in entries if entry.command in left_out}
        self._call(Hooks(routers_for(winners), self._make_checker(faults, CALL_LIMITS)))
        routers = routers_for([loaded for loaded in winners if loaded.entry.key not in faults])
        times: defaultdict[tuple[int, bool], list[float]] = defaultdict(list)
        routes: dict[int, Route] = {}
        turns = random.Random(0)

        def alternate(route: Route, winner: Callable[[], Any], default: Callable[[], Any]) -> Any:
            """Runs and times the winner or the default, whichever has run less often on this route."""
            routes[id(route)] = route
            lead = len(times[id(route), True]) - len(times[id(route), False])
            is_winner = lead < 0 or (lead == 0 and turns.random() < 0.5)
            # This waits for any earlier work that is queued on a GPU.
            timed(lambda: None)
            result, microseconds = timed(winner if is_winner else default)
            times[id(route), is_winner].append(microseconds)
            return result

        hooks = Hooks(routers, alternate)
        for _ in range(_SCREENING_CALLS):
            self._call(hooks)
        saved_us: defaultdict[str, float] = defaultdict(float)
        for route_id, route in routes.items():
            default, winner = times[route_id, False], times[route_id, True]
            saved_per_call_us = (
                statistics.median(default) - statistics.median(winner) if default and winner else 0.0
            )
            calls = len(default + winner) / _SCREENING_CALLS
            for loaded in route.winners:
                saved_us[loaded.entry.key] += calls * (saved_per_call_us - loaded.hit_us) / len(route.winners)
        return WinnerChecks(faults=faults, saved_us=dict(saved_us))

    def _time_calls(self, entries: Sequence[Entry]) -> CallTimes:
        """Compares the model's outputs with and without the winners, and then times whole calls in pairs."""
        winners, _ = load_winners(Database("the search's result", tuple(entries)), self._cache)
        hooks = Hooks(routers_for(winners))
        check = OutputCheck(lambda *surroundings: self._call(*surroundings)[0])
        self._call(Hooks(routers_for(winners), _run_winner))
        used = [winner for winner in winners if winner.was_used]
        if used and not check.has_evidence:
            return CallTimes(wrong=_keys(used), note=_NO_EVIDENCE)
        changed = self._changed_choices(check, used) if used else 0
        if changed is None:
            wrong = [winner for winner in used if self._changed_choices(check, [winner]) is None]
            return CallTimes(wrong=_keys(wrong or used), note="it changes the model's outputs")
        self._call(hooks)  # This call has the checks that `farm.apply` makes, so no timed call pays for them.
        if failed := [winner for winner in used if winner.failures]:
            return CallTimes(wrong=_keys(failed), note="it fails the check that farm.apply makes")
        shuffler = random.Random(self._settings.seed)
        sample_sets = run_rounds(
            [None, hooks], lambda call_hooks: Sample(us=self._call(call_hooks)[1]), replace(_PAIRS), shuffler
        )
        return CallTimes(
            used=_keys(used),
            default_us=times_of(sample_sets[None].samples),
            tuned_us=times_of(sample_sets[hooks].samples),
            note=f"near ties fell the other way, which changed {changed:,} of its whole-number outputs"
            if changed
            else None,
        )

    def _changed_choices(self, check: OutputCheck, winners: Sequence[LoadedWinner]) -> int | None:
        """Returns how many whole-number outputs the winners change by rounding, or None if they change more."""
        dtypes = {winner.entry.dtype for winner in winners}
        limit = self._limit_for(winners, MODEL_LIMITS)
        changed = check.changed_choices(Hooks(routers_for(winners), _run_winner), limit)
        if not changed:
            return changed
        # In 16 bits, any change of rounding can turn a near tie between two tokens. Nothing coarser may do so.
        faults: dict[str, str] = {}
        self._call(Hooks(routers_for(winners), self._make_checker(faults, CALL_LIMITS | ROUNDING_LIMITS)))
        return changed if dtypes & set(HALVES) and not faults else None

    def _limit_for(self, winners: Sequence[LoadedWinner], limits: Mapping[str, float]) -> float:
        """Returns the limit of the winners' coarsest dtype, or 0 if none of their dtypes has one."""
        return self._settings.tolerance_scale * max(limits.get(winner.entry.dtype, 0.0) for winner in winners)

    def _make_checker(self, faults: dict[str, str], limits: Mapping[str, float]) -> Around:
        """Returns a wrapper that compares each winner's result with the default's, and adds what it finds to
        `faults`.

        The model goes on with the default's result, so that one winner's error is not blamed on another.
        """

        def check(route: Route, winner: Callable[[], Any], default: Callable[[], Any]) -> Any:
            wanted, fault = default(), None
            try:
                error = difference(outputs_of(wanted), outputs_of(winner())).error
            except Exception as cause:
                fault = f"in the model it raised {type(cause).__name__}: {first_line(str(cause))}"
            else:
                # In 16 bits, a right kernel may be as far from the default as a wrong one is. Only the reference
                # can tell them apart, and `farm.apply` asks it only at a first call, so in the first layer.
                rounding = self._limit_for(route.winners, ROUNDING_LIMITS) or math.inf
                if error > self._limit_for(route.winners, limits) or (
                    error > rounding and _fails_full_check(route, winner)
                ):
                    fault = "it is wrong on the model's own values"
            faults.update(dict.fromkeys(_keys(route.winners), fault) if fault else {})
            return wanted

        return check

    def _call(self, *surroundings: contextlib.AbstractContextManager[Any] | None) -> tuple[Any, float]:
        """Calls the model once inside these contexts, such as hooks. Returns its result and its microseconds."""
        self._on_call()
        with refusing_graphs(), _seeded(self._settings.seed), contextlib.ExitStack() as stack:
            for context in surroundings:
                stack.enter_context(context or contextlib.nullcontext())
            return timed(self._function)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Fixes the random seed for the block, so that sampling and dropout do the same work in every call."""
    with keep_random_state(gpus := gpus_in_use()):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def _run_winner(route: Route, winner: Callable[[], Any], default: Callable[[], Any]) -> Any:
    """Runs the winner without the checks of `farm.apply`, which would hide its error behind the default."""
    return winner()


def _fails_full_check(route: Route, winner: Callable[[], Any]) -> bool:
    """Calls the winner again, and says whether it fails the check that `farm.apply` makes at a first call."""
    assert route.substitute
    route.substitute.compare_next_call()
    winner()
    return bool(route.substitute.failure)


def _keys(winners: Sequence[LoadedWinner]) -> list[str]:
    return [winner.entry.key for winner in winners]


def _gpu_arithmetic_settings() -> dict[str, Any]:
    """Returns the program's settings for a GPU's arithmetic. The search must use the same ones."""
    backends: Any = torch.backends
    matmul = backends.cuda.matmul
    if matmul.fp32_precision == "tf32":
        tf32 = "all"
    else:
        tf32 = "conv" if backends.cudnn.conv.fp32_precision == "tf32" else "off"
    return {
        "tf32": tf32,
        "reduced_precision_sums": matmul.allow_bf16_reduced_precision_reduction,
        "cudnn_benchmark": backends.cudnn.benchmark,
    }
