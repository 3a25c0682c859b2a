"""Decides which winners to keep, and measures what those gain."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from farm.core.errors import log
from farm.core.formatting import counted, first_line
from farm.core.manifest import ModelGain
from farm.engine.pool_set import PoolSet
from farm.models.findings import CallTimes, CheckWinners, ModelFailed, TimeCalls
from farm.stats.gain import RaceTimes, confirmed_gain, log_ratios
from farm.store.database.entry import Entry
from farm.tuning.model_runners import Runner


class Judge:
    """For one kind of device."""

    def __init__(
        self, runners: Sequence[Runner], pools: PoolSet, kind: str, winners: Sequence[Entry]
    ) -> None:
        self._runners, self._pools, self._kind, self._winners = runners, pools, kind, winners
        self.dropped: dict[str, str] = {}

    @property
    def _kept(self) -> list[Entry]:
        return [each for each in self._winners if each.key not in self.dropped]

    def gains(self) -> list[ModelGain]:
        """One for each model. With no winner left, the calls are the same and so need no timing."""
        try:
            if self._kept:
                self._check_winners()
            while self._kept:
                if gains := self._try():
                    return gains
        except ModelFailed as failure:
            self._drop([each.key for each in self._kept], f"the model failed: {first_line(str(failure))}")
            return [
                ModelGain(name=each.name, kind=self._kind, message=str(failure)) for each in self._runners
            ]
        return [
            ModelGain(name=each.name, kind=self._kind, speedup=1.0, low=1.0, high=1.0)
            for each in self._runners
        ]

    def _drop(self, keys: Sequence[str], cause: str) -> None:
        self.dropped = dict.fromkeys(keys, cause) | self.dropped

    def _check_winners(self) -> None:
        saved_us: defaultdict[str, float] = defaultdict(float)
        for runner in self._runners:
            log.info("trying %s in %s", counted(len(self._winners), "winner"), runner.name)
            checks = runner.run_step(self._pools, CheckWinners(tuple(self._winners)), self._kind)
            self.dropped |= checks.faults
            for key, each in checks.saved_us.items():
                saved_us[key] += each
        self._drop(
            [each.key for each in self._kept if each.key not in saved_us], "farm.apply matched no call to it"
        )
        self._drop([key for key, each in saved_us.items() if each <= 0], "it is no faster inside the model")

    def _try(self) -> list[ModelGain] | None:
        """None if it dropped a winner, after which the rest must be measured anew."""
        kept, gains, paying = self._kept, [], set()
        for runner in self._runners:
            log.info("timing %s with and without %s", runner.name, counted(len(kept), "winner"))
            timings = []
            for _ in range(self._pools.settings.repeats):
                timing = runner.run_step(self._pools, TimeCalls(tuple(kept)), self._kind)
                timings.append(timing)
                if timing.wrong:
                    self._drop(timing.wrong, "it changes the model's outputs")
                    return None
            gains.append(gain := _gain(runner.name, self._kind, timings))
            assert gain.low and gain.high
            paying |= set(timing.used) if gain.low > 1 else set()
            self._drop(timing.used if gain.high < 1 else [], "the whole call was slower with the winners")
        self._drop(
            [each.key for each in kept if each.key not in paying], "the whole call was not measurably faster"
        )
        return gains if self._kept == kept else None


def _gain(name: str, kind: str, timings: Sequence[CallTimes]) -> ModelGain:
    spanning = confirmed_gain([RaceTimes(each.default_us, each.tuned_us) for each in timings])
    speedup = math.exp(
        statistics.fmean(statistics.median(log_ratios(each.default_us, each.tuned_us)) for each in timings)
    )
    return ModelGain(
        name=name,
        kind=kind,
        speedup=speedup,
        low=spanning.low,
        high=spanning.high,
        default_us=spanning.default_us,
        tuned_us=spanning.default_us / speedup,
        pairs=sum(len(each.default_us) for each in timings),
        winners=len(timings[0].used),
        message=timings[0].note,
    )
