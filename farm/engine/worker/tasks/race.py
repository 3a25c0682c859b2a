"""Builds and checks several kernels of one case, and times them against each other."""

import contextlib
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from farm.core import status
from farm.core.checks import Mismatch
from farm.core.jobs import Job, Race
from farm.core.trials import CANDIDATE, CONFIRM, DUPLICATE
from farm.engine.worker.context import Context
from farm.engine.worker.helper import Helper, helper_for
from farm.engine.worker.tasks.measure import built, kernel_seed, passed, refuse_if_too_large, sampler_for
from farm.kernels.building import recipe_for
from farm.kernels.kernel import Kernel
from farm.measure.checking import CheckedCall
from farm.measure.failures import failure_columns, taints_process
from farm.measure.global_settings import PinnedSettings, SettingMoved
from farm.measure.memory import estimated_bytes
from farm.measure.sampler import Sampler, garbage_collection_paused
from farm.measure.shared_checking import SharedCheck
from farm.stats.racing import Rules, race
from farm.stats.sampling import Sample, StoppingRule, collect
from registry import parse_command

_NOBODY: dict[str, Any] = {"config": "{}"} | dict.fromkeys(
    ("role", "implementation", "build_s", "cache", "binary", "solution")
)
_LONG_CALL_US = 20_000  # beside this, the caches that a rival has cooled do not matter
# Under a budget, a candidate that hangs is given up on sooner than --timeout says.
_LEAST_PATIENCE_SECONDS = 5.0
_PATIENCE_IN_DEFAULTS = 200
_BRIEF_SECONDS = 0.005


@dataclass(eq=False)
class _Entrant:
    part: int
    columns: dict[str, Any]
    ending: dict[str, Any] = field(default_factory=dict)
    kernel: Kernel = field(init=False)
    call: Any = field(init=False)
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
            flops=float(signature.flops()),
            bytes=float(signature.bytes()),
            tolerance_scale=self._options.scale,
        )
        refuse_if_too_large(signature, context)
        self._room = 1 + (context.device.memory_bytes() - estimated_bytes(signature)) // max(
            signature.bytes(), 1
        )
        self._check = SharedCheck(signature, context.device.torch_device, self._seed, self._options)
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
        sample = None
        while not entrant.ending:
            self._context.send({"us": sample})
            if reason := self._context.receive():
                self._finish(entrant, reason)
            else:
                sample = self._take_turn(entrant)
        return [entrant.ending]

    def _ask_helper(self, entrant: _Entrant, message: Job | str | None) -> float | None:
        """The job admits the entrant, None asks for a sample, and a reason to stop ends it."""
        assert entrant.helper
        reply = entrant.helper.ask(message, self._noting(entrant))
        entrant.ending = reply["rows"][0] if "rows" in reply else {}
        return reply.get("us")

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
            if isinstance(error, SettingMoved) or taints_process(error, self._context.device.torch_device):
                raise
            entrant.ending = failure_columns(error)
            self._check.repair()

    def _admit(self, entrant: _Entrant) -> None:
        listed, context, started = (
            self._task.entrants[entrant.part],
            self._noting(entrant),
            time.perf_counter(),
        )
        target, threads = context.device.target, context.settings.threads
        recipe = recipe_for(self._signature, listed.candidate, target, threads, context.enter)
        entrant.helper = helper_for(recipe, listed.solution, context)
        if entrant.helper:
            alone = replace(self._task, entrants=(listed,), incumbents=1)
            self._ask_helper(entrant, replace(self._job, task=alone, failed_parts=()))
            return
        kernel, first_call = built(recipe, listed.solution, context, started, self._timeout)
        if entrant.part >= self._task.incumbents and kernel.digest in self._binaries:
            message = f"the same binary as {self._binaries[kernel.digest]}"
            entrant.ending = {"status": status.UNSUPPORTED, "stop_reason": DUPLICATE, "message": message}
            return
        # A compiled kernel runs no torch ops to watch, and would be compiled again for the watcher.
        with contextlib.nullcontext() if recipe.pipeline.has_artifacts else self._pinned.watching_ops():
            self._check.run_on_decoy_inputs(kernel, first_call)
        if self._stage == CONFIRM and listed.role == CANDIDATE:
            seed = kernel_seed(self._job, recipe, context.settings.seed)
            CheckedCall(self._signature, kernel, context.device.torch_device, seed, self._options)
        call = self._check.bind(kernel)
        self._check.judge(kernel, call)
        entrant.kernel, entrant.call, entrant.sampler = kernel, call, sampler_for(kernel, call, context)
        self._warm_up(entrant)
        if kernel.digest:
            self._binaries.setdefault(kernel.digest, str(recipe.candidate))

    def _warm_up(self, entrant: _Entrant) -> None:
        """A search compares round by round, so a slow start mostly cancels. Reported times must be steady."""
        seconds = self._context.settings.max_time * self._task.share
        rule = StoppingRule(
            1.0, 0.0, seconds if self._stage == CONFIRM else min(seconds, _BRIEF_SECONDS), 1, 200
        )
        with garbage_collection_paused():
            collected = collect(entrant.sampler.sample, rule, time.perf_counter())
        entrant.is_steady = collected.is_steady if self._stage == CONFIRM else None
        entrant.sampler.last_result = None

    def _time(self, entrants: list[_Entrant]) -> None:
        rules = Rules.of(self._stage, self._context.settings, self._task.share)
        with garbage_collection_paused():
            finish = race(entrants, self._take_turn, rules, self._seed)
        if not self._check.is_intact:
            self._check.repair()  # whoever did it will do it again below
        for entrant in finish.samples:
            self._finish(entrant, finish.reasons[entrant])

    def _finish(self, entrant: _Entrant, reason: str) -> None:
        with self._blaming(entrant, "checking"):
            if entrant.helper:
                self._ask_helper(entrant, reason)
                return
            try:
                figures = self._check.judge(entrant.kernel, entrant.call)
            except Mismatch as mismatch:
                raise Mismatch(f"right at first, but not once timed: {mismatch}", mismatch.figures) from None
            timing = entrant.sampler.columns(entrant.samples, reason, entrant.is_steady)
            entrant.ending = passed(self._signature, timing, self._check.method, figures)

    def _take_turn(self, entrant: _Entrant) -> float | None:
        with self._blaming(entrant, "timing"):
            if entrant.helper:
                return self._ask_helper(entrant, None)
            if min((each.us for each in entrant.samples), default=0.0) < _LONG_CALL_US:
                entrant.sampler.sample()  # not counted: it pays for whatever the entrant before left in the caches
            entrant.samples.append(entrant.sampler.sample())
            entrant.sampler.last_result = None
        return None if entrant.ending else entrant.samples[-1].us
