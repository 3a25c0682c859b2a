"""Has two processes take turns on one case, and gives a row for each."""

import math
import random
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

from farm.core import status
from farm.core.environment import Place
from farm.core.jobs import Job, Row
from farm.core.timers import common_timer
from farm.core.trials import BASE
from farm.engine.pairs import CANNOT_START, Pair, SideKernel, TakeTurns
from farm.engine.worker.context import Context
from farm.engine.worker.side import Side
from farm.engine.worker.tasks.turns import AUDIT, FORGET, SAMPLE, TIMER
from farm.kernels.clocks import perf_counter
from farm.stats.within_pair import log_ratio, reason_to_stop

_sides: list[Side] = []
_wave: list[str] = []
_random = random.SystemRandom()


@dataclass(eq=False)
class _Half:
    side: Side
    job: Job
    timeout: float
    ending: Row | None = None
    is_suspect: bool = False
    """It crashed or ran out of memory in a process that had run other cases."""
    times: list[float] = field(default_factory=list)

    def ask(self, message: Any) -> Any:
        if self.ending:
            return None
        reply = self.side.ask(message, self.timeout)
        if "rows" in reply:
            self.ending, self.is_suspect = reply["rows"][0], reply["inheritable"] and self.side.jobs > 1
        return reply.get("answer")

    def row(self) -> Row:
        known = self.job.row() | {"stage": BASE if self.job.role == BASE else None}
        del known["job"]  # the supervisor's has the suffix of the slot's kind
        own = {"software": self.side.software or None, "process": self.side.worker}
        return known | own | self.side.columns | (self.ending or {})


def run(job: Job, task: Pair, context: Context) -> list[Row]:
    try:
        return _measure(job, task, context)
    except Exception:
        for side in _sides:  # one that is left within this job would answer the next with it
            side.stop()
        raise


def _measure(job: Job, task: Pair, context: Context) -> list[Row]:
    kernels, settings, device = (task.base, task.new), context.settings, context.device
    here = Place(str(device.target), device.name, settings.threads)
    turns = TakeTurns(
        seed=zlib.crc32(f"{settings.seed} {job.id}".encode()), second_seed=_random.getrandbits(32)
    )
    refusals = _ready_sides(task, context)
    halves = []
    for side, kernel, refusal in zip(_sides, kernels, refusals, strict=True):
        side.columns, side.jobs = {}, side.jobs + 1
        halves.append(half := _Half(side, kernel.job(replace(job, task=turns), here), settings.timeout))
        if refusal:
            half.ending = {
                "status": status.ERROR,
                "message": f"{CANNOT_START} the {kernel.role} side: {refusal}",
            }
    for half in _shuffled(halves):
        half.ask(half.job)
    _share_one_timer(halves)
    reason = _take_turns(halves, context)
    while (False in [half.ask(AUDIT) for half in halves]) | _share_one_timer(halves):
        for half in halves:
            half.ask(FORGET)
            half.times.clear()
        reason = _take_turns(halves, context)
    for half in halves:
        half.ask(reason)
    if any(half.is_suspect for half in halves):
        _wave.clear()
        return _measure(job, task, context)
    base, new = rows = [half.row() for half in halves]
    if base["status"] == new["status"] == status.OK:
        change, error = log_ratio(*(half.times for half in halves))
        new |= {"pair_ratio": math.exp(change), "pair_error": error}
    return rows


def _share_one_timer(halves: list[_Half]) -> bool:
    """Gives both sides the wider timer that one of them needs. Returns True if they had different ones."""
    name = common_timer([half.ask(TIMER) for half in halves])
    for half in halves if name else ():
        half.ask(name)
    return name is not None


def _take_turns(halves: list[_Half], context: Context) -> str:
    """A side whose partner has failed still takes its fewest samples, since its own outcome counts."""
    started, settings = perf_counter(), context.settings
    while True:
        for half in _shuffled(halves):
            if (time_us := half.ask(SAMPLE)) is not None:
                half.times.append(time_us)
        going = [half.times for half in halves if not half.ending]
        if len(going) == 2:
            if reason := reason_to_stop(going[0], going[1], perf_counter() - started, settings):
                return reason
        elif not going or len(going[0]) >= settings.min_samples:
            return "max_samples"


def _shuffled(halves: list[_Half]) -> list[_Half]:
    return _random.sample(halves, len(halves))


def _ready_sides(task: Pair, context: Context) -> list[str | None]:
    """Gives each side a worker of this wave, or says why it cannot have one."""
    if _wave == [task.wave] and all(side.is_alive for side in _sides):
        return [None, None]
    kernels: tuple[SideKernel, ...] = (task.base, task.new)
    # Forks share their parent's luck. So alike sides get twin parents, and swap them; others get new ones.
    are_alike = task.base.code.launch == task.new.code.launch
    if are_alike:
        _sides.reverse()
    for at, kernel in enumerate(kernels):
        launch = kernel.code.launch
        if at < len(_sides):
            old = _sides[at]
            if old.is_alive and old.launch == launch and are_alike:
                continue
            old.stop()
        _sides[at : at + 1] = [Side(launch, context, is_twin=are_alike)]
    _wave[:] = [task.wave]
    return [side.renew(kernel.code) for side, kernel in zip(_sides, kernels, strict=True)]
