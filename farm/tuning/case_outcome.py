"""Defines the result of tuning one case. `farm.tuning.outcomes` works it out from a run's rows."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from farm.core.candidate import Candidate
from farm.core.loaded_files import LoadedFiles
from farm.core.ranges import Range
from farm.core.rows import Row
from farm.core.status import FAILURES, OK
from farm.core.trials import (
    WIN,
)
from farm.stats.gain import Gain
from farm.store.database.implementation_results import BestConfig


@dataclass(frozen=True)
class TrialCounts:
    """TrialCounts says how a case's distinct candidates ended. The default is not counted."""

    total: int
    ok: int
    failed: int
    unsupported: int
    duplicates: int


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An Outcome is the result of tuning one case on one kind of device."""

    key: str
    command: str
    op: str
    direction: str
    dtype: str
    count: int
    target: str
    device: str
    kind: str
    threads: int
    environment: str
    """This is the environment's name in the manifest."""

    verdict: str
    default: Candidate
    winner: Candidate | None
    """This is the default unless a candidate won. It is None if nothing passed."""
    default_us: float | None
    tuned_us: float | None
    """This is the winner's time. Neither time comes from the samples that chose the winner."""
    timer: str | None
    """This is the timer of both times."""
    default_launch_us: float | None
    launch_us: float | None
    """On a GPU, these two are the host's times to queue the default and the winner."""
    solution: str | None
    """This is the winner's solution, if a vendor's search found one."""
    checked_calls: int | None
    """This many of the winner's calls were checked while it was confirmed."""
    set_aside: tuple[Candidate, ...]
    """These candidates were right on this case, but may not win because they were wrong on another."""
    challenger: Candidate | None
    """This is the candidate that the search chose, whether or not it then won."""
    confirmation: Gain | None
    """This is the challenger's gain over the default."""
    trials: TrialCounts
    autotuned: Mapping[str, str]
    """These are the knobs that Triton's own tuner chose for the default."""
    interpreted: int
    """This many candidates were right under Triton's interpreter, which gives no time to rank them by."""
    fault: Row | None
    """This is the row in which the default, or a whole race, failed or was declined."""
    files: LoadedFiles = field(default_factory=dict)
    """The winner had loaded these of the user's files. Without a winner, they are those of all the candidates."""
    implementations: tuple[str, ...] = ()
    """These are the names of all the implementations that were tried."""
    lacks_checks: bool = False
    """This is true if the challenger was faster, but time ran out during its checks."""
    ranges: tuple[Range, ...] = ()
    why_dropped: str | None = None
    best_configs: tuple[BestConfig, ...] = ()
    runner_up: tuple[Candidate, float] | None = None
    """If there is no challenger, this is the search's best candidate, with its time divided by the default's."""

    @property
    def is_win(self) -> bool:
        """Returns whether a candidate was confirmed to beat the default."""
        return self.verdict == WIN

    @property
    def gain(self) -> float | None:
        """Returns the default's time divided by the winner's, which is 1 if the default stays."""
        return self.default_us / self.tuned_us if self.default_us and self.tuned_us else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """Returns the bounds of a win's gain, with a confidence of at least 95%. Other verdicts have none."""
        return (self.confirmation.low, self.confirmation.high) if self.confirmation and self.is_win else None

    @property
    def saved_us(self) -> float:
        """Returns the time that the winner saves in one pass over the workload."""
        return self.count * (self.default_us - self.tuned_us) if self.default_us and self.tuned_us else 0.0

    @property
    def failed(self) -> bool:
        """Returns whether the default, or a whole race, has failed."""
        return self.fault is not None and self.fault["status"] in FAILURES

    @property
    def own_best_configs(self) -> list[BestConfig]:
        """Returns the best configs of the user's implementations, which are those that have loaded a user's file."""
        return [best for best in self.best_configs if best.files]

    def record(self) -> dict[str, Any]:
        """Returns a flat record for JSON and CSV. Its backend, implementation and config are the winner's."""
        names = ("key", "op", "direction", "dtype", "command", "count", "target", "kind", "verdict")
        low, high = self.gain_interval or (None, None)
        return {
            **{name: getattr(self, name) for name in names},
            "status": self.fault["status"] if self.fault else OK,
            **(self.winner.columns() if self.winner else dict.fromkeys(self.default.columns())),
            **{name: getattr(self, name) for name in ("default_us", "tuned_us", "gain")},
            "gain_low": low,
            "gain_high": high,
            "saved_us": self.saved_us,
            "checked_calls": self.checked_calls,
            "trials": self.trials.total,
            "failed_trials": self.trials.failed,
            "timer": self.timer,
            "best_configs": json.dumps([_summary_of(best) for best in self.best_configs]),
        }


def _summary_of(best: BestConfig) -> dict[str, Any]:
    return {name: value for name, value in vars(best).items() if name not in ("files", "runners_up")}
