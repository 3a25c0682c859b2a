"""What a tuning run came to, case by case. Imports neither torch nor Ray."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

from farm.status import FAILURES, OK, UNSUPPORTED
from farm.store.reading import StoredRun
from farm.tune.gain import Gain
from farm.tune.history import History, histories
from farm.tune.trials import CANDIDATE, DEFAULT, DUPLICATE, Candidate

WIN = "win"
TIE = "tie"
"""No candidate was shown to beat the default, which stays."""
UNCONFIRMED = "unconfirmed"
"""A candidate seemed faster, but the run stopped before it was measured afresh."""
UNTRIED = "untried"
"""Only the default was measured."""
NO_DEFAULT = "no_default"
"""The default failed or is unsupported. The winner is the fastest candidate that passed, and has no gain."""


@dataclass(frozen=True)
class TrialCounts:
    """Distinct candidates, without the default."""

    total: int
    ok: int
    failed: int
    unsupported: int
    duplicates: int


@dataclass(frozen=True, kw_only=True)
class Outcome:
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
    environment: Mapping[str, Any]
    """The slot's record in run.json, with the versions of farm, torch and the driver."""

    verdict: str
    default: Candidate
    winner: Candidate | None
    """The default unless a candidate won. None if nothing passed."""
    default_us: float | None
    tuned_us: float | None
    """The winner's time. Neither time comes from the samples that chose the winner."""
    default_launch_us: float | None
    launch_us: float | None
    """On a GPU, the host's time to queue the default and the winner."""
    solution: str | None
    """The winner's, if a vendor's search found it."""
    challenger: Candidate | None
    """The search's choice, whether or not it then won."""
    confirmation: Gain | None
    """The challenger against the default."""
    trials: TrialCounts
    fault: Mapping[str, Any] | None
    """The row on which the default, or a race as a whole, failed or was declined."""

    @property
    def is_win(self) -> bool:
        return self.verdict == WIN

    @property
    def gain(self) -> float | None:
        """The default's time over the winner's, which is 1 where the default stays."""
        return self.default_us / self.tuned_us if self.default_us and self.tuned_us else None

    @property
    def gain_interval(self) -> tuple[float, float] | None:
        """At least 95%, for a win."""
        return (self.confirmation.low, self.confirmation.high) if self.confirmation and self.is_win else None

    @property
    def saved_us(self) -> float:
        """Per pass over the workload."""
        return self.count * (self.default_us - self.tuned_us) if self.default_us and self.tuned_us else 0.0

    @property
    def failed(self) -> bool:
        return self.fault is not None and self.fault["status"] in FAILURES

    def record(self) -> dict[str, Any]:
        """Flat, for JSON and CSV. Backend, implementation and config are the winner's."""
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
            "trials": self.trials.total,
            "failed_trials": self.trials.failed,
        }


def is_tuning_run(run: StoredRun) -> bool:
    return run.manifest.get("plan") == "tune"


def outcomes(run: StoredRun) -> list[Outcome]:
    """One per case and kind of device, in the order of the input. A run that tuned nothing has none."""
    environments = run.manifest["environments"]
    processes = run.manifest["settings"].get("repeats", 1)
    return [outcome_of(each, environments, processes) for each in histories(run.rows().to_pylist()).values()]


def outcome_of(
    history: History, environments: Mapping[str, Mapping[str, Any]], processes: int = 1
) -> Outcome:
    races = history.confirmations() if history.is_decided(processes) else []
    winner: Candidate | None = history.default
    default_us = tuned_us = history.baseline["median_us"]
    confirmation = None
    if history.default_fault:
        verdict, default_us = NO_DEFAULT, None
        winner = history.challenger if races else None
        tuned_us = median(race[CANDIDATE]["median_us"] for race in races) if races else None
    elif races and (confirmation := history.confirmation):
        verdict, default_us, tuned_us = TIE, confirmation.default_us, confirmation.default_us
        if confirmation.is_win:
            verdict, winner, tuned_us = WIN, history.challenger, confirmation.challenger_us
    else:
        verdict = UNCONFIRMED if history.challenger else TIE if history.tried else UNTRIED

    row = races[-1][CANDIDATE] if races else history.baseline
    names = ("key", "command", "op", "direction", "dtype", "count", "target", "device", "kind", "threads")
    return Outcome(
        **{name: row[name] for name in names},
        environment=environments.get(row["environment"], {}),
        verdict=verdict,
        default=history.default,
        winner=winner,
        default_us=default_us,
        tuned_us=tuned_us,
        default_launch_us=races[-1].get(DEFAULT, {}).get("launch_us") if races else None,
        launch_us=row.get("launch_us") if winner != history.default else None,
        solution=row.get("solution") if winner != history.default else None,
        challenger=history.challenger,
        confirmation=confirmation,
        trials=_count_trials(history),
        fault=history.race_fault or history.default_fault,
    )


def _count_trials(history: History) -> TrialCounts:
    ends = Counter(
        DUPLICATE if row["stop_reason"] == DUPLICATE else row["status"] for row in history.tried.values()
    )
    failed = sum(ends[status] for status in FAILURES)
    return TrialCounts(len(history.tried), ends[OK], failed, ends[UNSUPPORTED], ends[DUPLICATE])
