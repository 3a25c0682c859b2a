"""Decides which winners help a whole model, and measures what the model gains from them."""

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
    """A Judge tries the winners for one kind of device inside the models, and drops those that do not help."""

    def __init__(
        self, runners: Sequence[Runner], pools: PoolSet, kind: str, winners: Sequence[Entry]
    ) -> None:
        self._runners, self._pools, self._kind, self._winners = runners, pools, kind, winners
        self.dropped: dict[str, str] = {}
        """For the key of each dropped winner, this says why it was dropped."""

    @property
    def _kept(self) -> list[Entry]:
        return [winner for winner in self._winners if winner.key not in self.dropped]

    def gains(self) -> list[ModelGain]:
        """Returns each model's gain from the winners that are kept.

        If none is kept, a model makes the same calls as before, so its gain is 1 and it is not timed.
        """
        try:
            if self._kept:
                self._check_winners()
            while self._kept:
                if gains := self._time_models():
                    return gains
        except ModelFailed as failure:
            self._drop([winner.key for winner in self._kept], f"the model failed: {first_line(str(failure))}")
            return [
                ModelGain(name=runner.name, kind=self._kind, message=str(failure)) for runner in self._runners
            ]
        return [
            ModelGain(name=runner.name, kind=self._kind, speedup=1.0, low=1.0, high=1.0)
            for runner in self._runners
        ]

    def _drop(self, keys: Sequence[str], cause: str) -> None:
        """Drops these winners. One that is already dropped keeps its first cause."""
        self.dropped = dict.fromkeys(keys, cause) | self.dropped

    def _check_winners(self) -> None:
        """Drops the winners that are wrong, unused or no faster at the places where the models call them."""
        saved_us: defaultdict[str, float] = defaultdict(float)
        for runner in self._runners:
            log.info("trying %s in %s", counted(len(self._winners), "winner"), runner.name)
            checks = runner.run_step(self._pools, CheckWinners(tuple(self._winners)), self._kind)
            self.dropped |= checks.faults
            for key, microseconds in checks.saved_us.items():
                saved_us[key] += microseconds
        self._drop(
            [winner.key for winner in self._kept if winner.key not in saved_us],
            "farm.apply matched no call to it",
        )
        self._drop(
            [key for key, total_us in saved_us.items() if total_us <= 0], "it is no faster inside the model"
        )

    def _time_models(self) -> list[ModelGain] | None:
        """Times each model with and without the kept winners, and returns the gains.

        Returns None if that dropped a winner. The caller must then time the remaining winners again.
        """
        kept, gains, helpful = self._kept, [], set()
        for runner in self._runners:
            log.info("timing %s with and without %s", runner.name, counted(len(kept), "winner"))
            timings = []
            for _ in range(self._pools.settings.repeats):
                timing = runner.run_step(self._pools, TimeCalls(tuple(kept)), self._kind)
                timings.append(timing)
                if timing.wrong:
                    self._drop(timing.wrong, timing.note or "")
                    return None
            gains.append(gain := _model_gain(runner.name, self._kind, timings))
            assert gain.low and gain.high
            helpful |= set(timing.used) if gain.low > 1 else set()
            self._drop(timing.used if gain.high < 1 else [], "the whole call was slower with the winners")
        self._drop(
            [winner.key for winner in kept if winner.key not in helpful],
            "the whole call was not measurably faster",
        )
        return gains if self._kept == kept else None


def _model_gain(name: str, kind: str, timings: Sequence[CallTimes]) -> ModelGain:
    """Combines the timings of several processes into one gain, whose interval spans theirs."""
    gain = confirmed_gain([RaceTimes(timing.default_us, timing.tuned_us) for timing in timings])
    speedup = math.exp(
        statistics.fmean(
            statistics.median(log_ratios(timing.default_us, timing.tuned_us)) for timing in timings
        )
    )
    return ModelGain(
        name=name,
        kind=kind,
        speedup=speedup,
        low=gain.low,
        high=gain.high,
        default_us=gain.default_us,
        tuned_us=gain.default_us / speedup,
        pairs=sum(len(timing.default_us) for timing in timings),
        winners=len(timings[0].used),
        message=timings[0].note,
    )
