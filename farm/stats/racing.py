"""Who is timed when, who drops out, and when a race ends. It knows nothing of kernels or devices."""

import math
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Generic, TypeVar

from farm.core.settings import Settings
from farm.core.trials import CONFIRM, FINAL, OUTPACED, RANGE, SEARCH
from farm.stats.gain import LEAST_GAIN, log_ratios, typical
from farm.stats.sampling import median_interval

Entrant = TypeVar("Entrant")

# After this many rounds, out goes whoever's best sample is this many times the leader's typical one.
# Disturbances only ever add time, so a good kernel rarely has that many bad samples in a row.
_HOPELESS = ((2, 2.0), (3, 1.5), (5, 1.15))
_ROUNDS_FOR_A_CLOSE_CALL = 9
_SHARE_OF_A_GAP = 0.15  # an interval this narrow beside the gain that it measures is precise enough
_LEAST_CONFIRMING_ROUNDS = 6  # the fewest that give a median a 95% interval
# The rounds before a race may be called precise, and each entrant's time as a multiple of --max-time.
_EFFORT = {SEARCH: (9, 0.5), FINAL: (21, 1.5), CONFIRM: (21, 2.0), RANGE: (9, 1.0)}


@dataclass(frozen=True)
class Rules:
    least_rounds: int
    steady_rounds: int
    most_rounds: int
    seconds_each: float
    precision: float
    drops_losers: bool

    @classmethod
    def of(cls, stage: str, settings: Settings, share: float = 1.0) -> "Rules":
        """`share` is the part of its usual time that a budget leaves the race."""
        steady, patience = _EFFORT[stage]
        confirming = stage in (CONFIRM, RANGE)
        return cls(
            least_rounds=max(settings.min_samples, _LEAST_CONFIRMING_ROUNDS * confirming),
            steady_rounds=steady,
            most_rounds=settings.max_samples,
            seconds_each=share * patience * settings.max_time,
            precision=settings.precision / (1 if stage == SEARCH else 2),
            drops_losers=not confirming,
        )


@dataclass(frozen=True)
class Finish(Generic[Entrant]):
    samples: dict[Entrant, list[float]]
    """Sample `n` of every entrant comes from round `n`."""
    reasons: dict[Entrant, str]


def race(
    entrants: Sequence[Entrant],
    take_turn: Callable[[Entrant], float | None],
    rules: Rules,
    seed: int,
    clock: Callable[[], float] = time.perf_counter,
) -> Finish[Entrant]:
    """Each round times everyone once, in a new order. A turn that gives None withdraws its entrant."""
    shuffler = random.Random(seed)
    running: dict[Entrant, list[float]] = {each: [] for each in entrants}
    samples, reasons = dict(running), {}
    spent, rounds, reason = 0.0, 0, None
    while running and not reason:
        started, order = clock(), shuffler.sample(list(running), len(running))
        for each in order:
            if (sample := take_turn(each)) is None:
                del running[each], samples[each]
            else:
                running[each].append(sample)
        spent += (clock() - started) / len(order)
        rounds += 1
        for each in _losers(running, rounds) if rules.drops_losers and running else ():
            del running[each]
            reasons[each] = OUTPACED
        reason = _stop_reason(list(running.values()), rounds, spent, rules)
    return Finish(samples, reasons | dict.fromkeys(running, reason or ""))


def _losers(running: Mapping[Entrant, list[float]], rounds: int) -> list[Entrant]:
    leader = min(running.values(), key=median)
    margin = min((margin for after, margin in _HOPELESS if rounds >= after), default=math.inf)

    def has_lost(samples: list[float]) -> bool:
        if min(samples) > margin * typical(leader):
            return True
        if rounds < _ROUNDS_FOR_A_CLOSE_CALL:
            return False
        return median_interval(log_ratios(samples, leader))[0] > math.log(LEAST_GAIN)

    return [each for each, samples in running.items() if has_lost(samples)]


def _stop_reason(running: Sequence[list[float]], rounds: int, spent: float, rules: Rules) -> str | None:
    if rounds < rules.least_rounds:
        return None
    if len(running) <= 1:
        return "unrivalled"
    if rounds >= rules.steady_rounds:
        leader = min(running, key=median)
        intervals = (median_interval(log_ratios(samples, leader)) for samples in running)
        if all(high - low <= max(2 * rules.precision, _SHARE_OF_A_GAP * low) for low, high in intervals):
            return "converged"
    if spent >= rules.seconds_each:
        return "max_time"
    return "max_samples" if rounds >= rules.most_rounds else None
