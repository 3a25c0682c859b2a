"""Builds and checks several kernels of one case, and times them against each other."""

import contextlib
import json
import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from farm import status
from farm.jobs import Job
from farm.tune.racing import Rules, race
from farm.tune.trials import CANDIDATE, CONFIRM, DUPLICATE, Candidate
from farm.worker.building import build, recipe_for
from farm.worker.checking import FULL, CheckedCall
from farm.worker.context import Context
from farm.worker.failures import failure_columns, taints_process
from farm.worker.global_settings import PinnedSettings, SettingMoved
from farm.worker.kernel import Kernel
from farm.worker.memory import estimated_bytes
from farm.worker.numerics import Mismatch
from farm.worker.shared_checking import SharedCheck
from farm.worker.tasks.measure import kernel_seed, passed, refuse_if_too_large
from farm.worker.timing import Sampler, garbage_collection_paused
from registry import parse_command

_NOBODY: dict[str, Any] = {"config": "{}"} | dict.fromkeys(
    ("role", "implementation", "build_s", "cache", "binary")
)
_LONG_CALL_US = 20_000  # beside this, the caches that a rival has cooled do not matter
# Under a budget, a candidate that hangs is given up on sooner than --timeout says.
_LEAST_PATIENCE_SECONDS = 5.0
_PATIENCE_IN_DEFAULTS = 200


@dataclass(eq=False)
class _Entrant:
    part: int
    columns: dict[str, Any]
    ending: dict[str, Any] = field(default_factory=dict)
    kernel: Kernel = field(init=False)
    call: Any = field(init=False)
    sampler: Sampler = field(init=False)


def run(job: Job, context: Context) -> list[dict[str, Any]]:
    return _Race(job, context).run()


class _Race:
    def __init__(self, job: Job, context: Context) -> None:
        assert job.payload and job.columns
        self._job, self._context, self._payload = job, context, job.payload
        self._stage, self._started = job.columns["stage"], time.monotonic()
        self._allowance = self._payload.get("seconds", math.inf)
        slow_but_sound = _PATIENCE_IN_DEFAULTS * (self._payload["default_us"] or 0.0) / 1e6
        self._timeout = min(
            context.settings.timeout, max(self._allowance, slow_but_sound, _LEAST_PATIENCE_SECONDS)
        )
        (self._signature,) = (signature,) = parse_command(job.command)
        tf32 = signature.allows_tf32 and context.device.has_tf32
        self._checking = {"tf32": tf32, "full": context.settings.check == FULL}
        context.device.pin_settings(tf32=tf32)
        self._pinned = PinnedSettings()
        self._seed = zlib.crc32(f"{context.settings.seed} {job.id}".encode())
        context.enter(
            "preparing the inputs",
            seed=self._seed,
            flops=float(signature.flops()),
            bytes=float(signature.bytes()),
        )
        refuse_if_too_large(signature, context)
        self._room = 1 + (context.device.memory_bytes() - estimated_bytes(signature)) // max(
            signature.bytes(), 1
        )
        self._check = SharedCheck(signature, context.device.torch_device, self._seed, **self._checking)
        self._binaries: dict[str, str] = dict(self._payload["binaries"])

    def run(self) -> list[dict[str, Any]]:
        entrants = []
        for entrant in self._arrivals():
            entrants.append(entrant)
            entrant.ending = self._payload.get("endings", {}).get(str(entrant.part), {})
            if not entrant.ending:
                with self._blaming(entrant, "building"):
                    self._admit(entrant)
            self._room -= not entrant.ending
        self._time([each for each in entrants if not each.ending])
        self._context.enter_part(None, "ending the race", **_NOBODY)
        return [each.columns | each.ending for each in entrants]

    def _arrivals(self) -> Iterator[_Entrant]:
        """After a crash, those whom it kept from starting go first, lest the next crash waste as much again."""
        listed, seated = self._payload["entrants"], self._payload["seated"]
        failed = self._payload.get("failed_parts", [])
        waiting = sorted(range(seated, len(listed)), key=lambda part: part < max(failed, default=0))
        for part in (*range(seated), *waiting):
            is_optional = part >= seated and part != waiting[0]
            if is_optional and (self._room <= 0 or time.monotonic() - self._started > self._allowance):
                return
            if part not in failed:
                yield _Entrant(part, _NOBODY | listed[part])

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
        columns = entrant.columns

        def noting(message: dict[str, Any]) -> None:
            columns.update(message["columns"])  # such as `cache`, which the supervisor keeps for one row only
            self._context.send(message)

        context = replace(self._context, send=noting)
        names = {name: columns[name] for name in ("backend", "implementation")}
        job = replace(self._job, **names, config=json.loads(columns["config"]))
        started = time.perf_counter()
        recipe = recipe_for(job, self._signature, context)
        kernel = build(recipe, context)
        columns |= {"build_s": time.perf_counter() - started, "binary": kernel.digest}
        if entrant.part >= self._payload["seated"] and kernel.digest in self._binaries:
            message = f"the same binary as {self._binaries[kernel.digest]}"
            entrant.ending = {"status": status.UNSUPPORTED, "stop_reason": DUPLICATE, "message": message}
            return

        context.enter("checking", seconds=self._timeout, **columns)
        if self._stage == CONFIRM and columns["role"] == CANDIDATE:
            seed = kernel_seed(job, recipe, context.settings.seed)
            CheckedCall(self._signature, kernel, context.device.torch_device, seed, **self._checking)
        # A compiled kernel runs no torch ops to watch, and would be compiled again for the watcher.
        with contextlib.nullcontext() if recipe.pipeline.has_artifacts else self._pinned.watching_ops():
            self._check.mislead(kernel)
        call = self._check.bind(kernel)
        self._check.judge(kernel, call)
        entrant.kernel, entrant.call = kernel, call
        entrant.sampler = Sampler(call, kernel.timer(context.device, context.settings.l2))
        entrant.sampler.last_result = None
        if kernel.digest:
            self._binaries.setdefault(kernel.digest, str(Candidate.in_row(columns)))

    def _time(self, entrants: list[_Entrant]) -> None:
        rules = Rules.of(self._stage, self._context.settings, self._payload.get("share", 1.0))
        with garbage_collection_paused():
            finish = race(entrants, self._take_turn, rules, self._seed)
        if not self._check.is_intact:
            self._check.repair()  # whoever did it will do it again below
        for entrant, samples in finish.samples.items():
            with self._blaming(entrant, "checking"):
                try:
                    figures = self._check.judge(entrant.kernel, entrant.call)
                except Mismatch as mismatch:
                    raise Mismatch(
                        f"right at first, but not once timed: {mismatch}", mismatch.figures
                    ) from None
                entrant.sampler.samples_us = samples
                timing = entrant.sampler.columns() | {"stop_reason": finish.reasons[entrant]}
                entrant.ending = passed(self._signature, timing, self._check.method, figures)

    def _take_turn(self, entrant: _Entrant) -> float | None:
        sampler = entrant.sampler
        with self._blaming(entrant, "timing"):
            if min(sampler.samples_us, default=0.0) < _LONG_CALL_US:
                sampler.sample()  # not counted: it pays for whatever the entrant before left in the caches
            sampler.sample()
            sampler.last_result = None
        return None if entrant.ending else sampler.samples_us[-1]
