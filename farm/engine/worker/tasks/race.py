"""Builds and checks several kernels of one case, and times them against each other."""

import contextlib
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from farm.core import status
from farm.core.jobs import Job, Race
from farm.core.timers import common_timer
from farm.core.trials import CANDIDATE, CONFIRM, DEFAULT, DEFAULT_COPY, DUPLICATE, EXPANDED, INTERPRETER
from farm.engine.worker.context import Context
from farm.engine.worker.helper import Helper, helper_for
from farm.engine.worker.tasks.measure import (
    built,
    checked_call,
    passed,
    sampler_for,
    work_of,
)
from farm.kernels.building import recipe_for
from farm.kernels.clocks import perf_counter
from farm.kernels.triton.knobs import Expanded
from farm.measure.draws import draws_for
from farm.measure.failures import failure_columns, taints_process
from farm.measure.global_settings import PinnedSettings
from farm.measure.memory import estimated_bytes, refuse_if_too_large
from farm.measure.sampler import Sampler, garbage_collection_paused
from farm.stats.gain import confirmed_gain
from farm.stats.racing import Rules, race
from farm.stats.sampling import Sample, StoppingRule
from registry import parse_command

_NOBODY: dict[str, Any] = {"config": "{}"} | dict.fromkeys(
    ("role", "implementation", "build_s", "cache", "binary", "solution", "autotuners")
)
# Under a budget, a candidate that hangs is given up on sooner than --timeout says.
_LEAST_PATIENCE_SECONDS = 5.0
_PATIENCE_IN_DEFAULTS = 200
_BRIEF_SECONDS = 0.005


@dataclass(eq=False)
class _Entrant:
    part: int
    columns: dict[str, Any]
    ending: dict[str, Any] = field(default_factory=dict)
    sampler: Sampler = field(init=False)
    samples: list[Sample] = field(default_factory=list)
    is_steady: bool | None = None
    helper: Helper | None = None
    """The process that holds it, if that is another."""


def run(job: Job, task: Race, context: Context) -> list[dict[str, Any]]:
    return _Race(job, task, context).serve() if context.setup.is_helper else _Race(job, task, context).run()


class _Race:
    def __init__(self, job: Job, task: Race, context: Context) -> None:
        self._job, self._task, self._context = job, task, context
        self._stage, self._started = task.stage, time.monotonic()
        slow_but_sound = _PATIENCE_IN_DEFAULTS * (task.default_us or 0.0) / 1e6
        self._timeout = min(
            context.settings.timeout, max(task.seconds, slow_but_sound, _LEAST_PATIENCE_SECONDS)
        )
        (self._signature,) = (signature,) = parse_command(job.command)
        self._options = context.device.pin_settings(signature)
        self._pinned = PinnedSettings()
        self._seed = zlib.crc32(f"{context.settings.seed} {job.id}".encode())
        context.enter(
            "preparing the inputs",
            seed=self._seed,
            **work_of(signature),
            tolerance_scale=self._options.scale,
        )
        refuse_if_too_large(signature, context.device)
        self._room = 1 + max(context.device.memory_bytes() - estimated_bytes(signature), 0) // max(
            signature.bytes(), 1
        )
        self._draws = draws_for(signature, self._seed, self._options, context.device, context.allow_time)
        self._binaries: dict[str, str] = dict(task.binaries)

    def run(self) -> list[dict[str, Any]]:
        entrants = []
        for entrant in self._arrivals():
            entrants.append(entrant)
            if not entrant.ending:
                with self._blaming(entrant, "building"):
                    self._admit(entrant)
            self._room -= not entrant.ending
        self._time([each for each in entrants if not each.ending])
        self._context.enter_part(None, "ending the race", **_NOBODY)
        return [each.columns | each.ending for each in entrants]

    def serve(self) -> list[dict[str, Any]]:
        """In a helper: holds the one entrant, and does each step when the race asks for it."""
        (entrant,) = self._arrivals()
        with self._blaming(entrant, "building"):
            self._admit(entrant)
        answer = None
        while not entrant.ending:
            self._context.send({"answer": answer})
            answer = self._do(entrant, *self._context.receive())
        return [entrant.ending]

    def _do(self, entrant: _Entrant, step: Callable[..., Any], *arguments: Any) -> Any:
        """Has the process that holds the entrant do a step. None if that ends the entrant."""
        with self._blaming(entrant, "timing"):
            if entrant.helper:
                return self._ask_helper(entrant, (step, *arguments))
            answer = step(self, entrant, *arguments)
            entrant.sampler.checked.check_inputs()  # now, or the next entrant would be blamed
            return answer
        return None

    def _ask_helper(self, entrant: _Entrant, message: Job | tuple[Any, ...]) -> Any:
        """The job admits the entrant."""
        assert entrant.helper
        reply = entrant.helper.ask(message, self._noting(entrant))
        entrant.ending = reply["rows"][0] if "rows" in reply else {}
        return reply.get("answer")

    def _noting(self, entrant: _Entrant) -> Context:
        def send(message: dict[str, Any]) -> None:
            # Such as `cache`, which the supervisor keeps for one row only.
            entrant.columns.update(message["columns"])
            self._context.send(message)

        return replace(self._context, send=send)

    def _arrivals(self) -> Iterator[_Entrant]:
        """After a crash, the candidates that never started go first, so that another crash wastes less."""
        listed, incumbents, failed = self._task.entrants, self._task.incumbents, self._job.failed_parts
        waiting = sorted(range(incumbents, len(listed)), key=lambda part: part < max(failed, default=0))
        for part in (*range(incumbents), *waiting):
            is_optional = part >= incumbents and part != waiting[0]
            if is_optional and (self._room <= 0 or time.monotonic() - self._started > self._task.seconds):
                return
            if part not in failed:
                columns = _NOBODY | listed[part].candidate.columns() | {"role": listed[part].role}
                yield _Entrant(part, columns, dict(listed[part].failure or {}))

    @contextlib.contextmanager
    def _blaming(self, entrant: _Entrant, phase: str) -> Iterator[None]:
        """What goes wrong inside ends this entrant alone. If it spoils the process, the race starts anew."""
        self._context.enter_part(entrant.part, phase, seconds=self._timeout, **entrant.columns)
        try:
            try:
                yield
            finally:
                self._pinned.check()
        except Exception as error:
            if taints_process(error, self._context.device.torch_device):
                raise
            entrant.ending = failure_columns(error) | (
                {"stop_reason": EXPANDED} if isinstance(error, Expanded) else {}
            )
            self._draws.show(self._draws.current)

    def _admit(self, entrant: _Entrant) -> None:
        listed, context, started = (
            self._task.entrants[entrant.part],
            self._noting(entrant),
            perf_counter(),
        )
        target, threads = context.device.target, context.settings.threads
        recipe = recipe_for(self._signature, listed.candidate, target, threads, context.enter)
        entrant.helper = helper_for(recipe, listed.solution, context)
        if entrant.helper:
            alone = replace(self._task, entrants=(listed,), incumbents=1)
            self._ask_helper(entrant, replace(self._job, task=alone, failed_parts=()))
            return
        is_candidate = entrant.part >= self._task.incumbents
        kernel, first_call = built(
            recipe, listed.solution, context, started, self._timeout, is_candidate=is_candidate
        )
        if is_candidate and kernel.digest in self._binaries:
            message = f"the same binary as {self._binaries[kernel.digest]}"
            entrant.ending = {"status": status.UNSUPPORTED, "stop_reason": DUPLICATE, "message": message}
            return
        # A compiled kernel runs no torch ops to watch, and would be compiled again for the watcher.
        with contextlib.nullcontext() if recipe.backend.compiles else self._pinned.watching_ops():
            checked = checked_call(kernel, self._draws, first_call, context)
        with garbage_collection_paused():
            entrant.sampler = sampler_for(checked, context, trusts_rivals=self._stage != CONFIRM)
            if kernel.is_interpreted:  # it is checked, and there is nothing to race
                entrant.samples.append(entrant.sampler.sample())
                self._finish(entrant, INTERPRETER)
            else:
                self._warm_up(entrant)
        checked.check_inputs()
        if kernel.digest:
            self._binaries.setdefault(kernel.digest, str(recipe.candidate))

    def _warm_up(self, entrant: _Entrant) -> None:
        """A search compares round by round, so a slow start mostly cancels. Reported times must be steady."""
        seconds = self._context.settings.max_time * self._task.share
        rule = StoppingRule(
            1.0, 0.0, seconds if self._stage == CONFIRM else min(seconds, _BRIEF_SECONDS), 1, 200
        )
        collected = entrant.sampler.collect(rule)
        entrant.is_steady = collected.is_steady if self._stage == CONFIRM else None

    def _time(self, entrants: list[_Entrant]) -> None:
        rules = Rules.of(self._stage, self._context.settings, self._task.share)
        with garbage_collection_paused():
            self._share_one_timer(entrants)
            while True:
                entrants = [each for each in entrants if not each.ending]
                finish = race(
                    entrants, lambda each: self._do(each, _Race._take_turn), rules, self._seed, perf_counter
                )
                audits = [self._do(each, _Race._audit) for each in finish.samples]
                entrants = [each for each in entrants if not each.ending]
                if not self._share_one_timer(entrants) and False not in audits:
                    break
                for entrant in entrants:
                    self._do(entrant, _Race._forget_samples)
        times = {each.columns["role"]: finish.samples[each] for each in entrants}
        for entrant in entrants:
            if self._task.checks_winner and entrant.columns["role"] == CANDIDATE and _may_win(times):
                self._do(entrant, _Race._check_as_winner)
            if not entrant.ending:
                self._do(entrant, _Race._finish, finish.reasons[entrant])

    def _share_one_timer(self, entrants: list[_Entrant]) -> bool:
        """Gives all entrants the widest timer that any of them needs. Returns True if one had another."""
        name = common_timer([self._do(entrant, _Race._timer_name) for entrant in entrants])
        for entrant in entrants if name else ():
            self._do(entrant, _Race._use_timer, name)
        return name is not None

    def _timer_name(self, entrant: _Entrant) -> str:
        return entrant.sampler.checked.timer.name

    def _use_timer(self, entrant: _Entrant, name: str) -> None:
        entrant.sampler.use_timer(name)

    def _take_turn(self, entrant: _Entrant) -> float:
        entrant.samples.append(entrant.sampler.sample(is_cold=True))
        return entrant.samples[-1].us

    def _audit(self, entrant: _Entrant) -> bool:
        return entrant.sampler.stands_by(entrant.samples)

    def _forget_samples(self, entrant: _Entrant) -> None:
        entrant.samples.clear()

    def _check_as_winner(self, entrant: _Entrant) -> None:
        settings = self._context.settings
        self._context.enter("checking", seconds=self._timeout + settings.winner_check_time)
        entrant.sampler.checked.vary(settings.winner_checks, settings.winner_check_time)

    def _finish(self, entrant: _Entrant, reason: str) -> None:
        sampled = entrant.sampler.columns(entrant.samples, reason, entrant.is_steady)
        entrant.ending = passed(entrant.sampler, sampled, self._context)


def _may_win(times: dict[str, list[float]]) -> bool:
    """Takes the samples by role. Without a default, any candidate that passes wins."""
    if not times.keys() >= {DEFAULT, DEFAULT_COPY}:
        return True
    return confirmed_gain([(times[DEFAULT], times[DEFAULT_COPY], times[CANDIDATE])]).is_win
