"""Times contestants in turns. A run has one contestant, a race has many, and a pair has two."""

import gc
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from farm.core.rows import Row
from farm.core.timers import common_timer
from farm.kernels.clocks import perf_counter
from farm.measure.contestant import AuditSamples, GetTimer, Result, Step, TakeSample, UseTimer
from farm.stats.rounds import SampleSet, StopRule, run_rounds
from farm.stats.samples import Sample


class TurnTaker(Protocol):
    """A TurnTaker is a contestant, or something that passes steps on to one."""

    @property
    def row(self) -> Row | None:
        """Returns the contestant's row, or None until it has ended."""

    def perform(self, step: Step[Result]) -> Result | None:
        """Performs the step, and returns its result. It returns None if the contestant has ended."""


AnyContestant = TypeVar("AnyContestant", bound=TurnTaker)

_TAKE_SAMPLE = TakeSample()


def take_turns(
    contestants: Sequence[AnyContestant], rule: StopRule, shuffler: random.Random | None = None
) -> dict[AnyContestant, SampleSet]:
    """Samples the prepared contestants until the rule stops them, and returns the samples of those that passed.

    If one contestant fails its audit or needs another timer, all are sampled again. Otherwise the rounds would
    no longer compare samples that were taken at the same moment.
    """
    with garbage_collection_paused():
        _share_one_timer(contestants)
        while True:
            running = [contestant for contestant in contestants if contestant.row is None]
            sample_sets = run_rounds(running, _take_sample, rule, shuffler, perf_counter)
            # An audit gives None for a contestant that has ended, which is no reason to sample the others again.
            audits = [
                contestant.perform(AuditSamples(sample_set.samples))
                for contestant, sample_set in sample_sets.items()
            ]
            audit_failed, timer_changed = False in audits, _share_one_timer(running)
            if not audit_failed and not timer_changed:
                return {
                    contestant: sample_set
                    for contestant, sample_set in sample_sets.items()
                    if contestant.row is None
                }


def _take_sample(contestant: TurnTaker) -> Sample | None:
    return contestant.perform(_TAKE_SAMPLE)


def _share_one_timer(contestants: Sequence[TurnTaker]) -> bool:
    """Gives all contestants the timer that covers the most work, among those that they have.

    Returns True if that changed any contestant's timer.
    """
    names = [name for contestant in contestants if (name := contestant.perform(GetTimer()))]
    if shared := common_timer(names):
        for contestant in contestants:
            contestant.perform(UseTimer(shared))
    return shared is not None


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Keeps Python's garbage collector from running inside a sample."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
