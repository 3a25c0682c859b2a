"""Sets each tuned case's default beside its best other candidate, for the terminal and the report.

A machine's speed drifts between the races of a search. So all the times of a case are put on the scale of one time of
its default, and each kernel has one time wherever it is shown.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from farm.core.candidate import Candidate
from farm.core.trials import TIE
from farm.store.database.implementation_results import BestConfig
from farm.tuning.case_outcome import Outcome

HOW_TO_ADD_CANDIDATES = (
    "No case has a candidate besides its default. To add some, name more backends, as in "
    "--backend eager --backend inductor, or give a --plugin whose implementation has a space of knobs."
)
_CLEARLY_SLOWER = 1.05
"""A candidate that was never confirmed has no interval. It is called slower if it takes this many times as long."""


@dataclass(frozen=True)
class TunedCase:
    """A TunedCase holds one outcome, and the best candidate other than its default."""

    outcome: Outcome
    other: Candidate | None
    other_us: float | None

    @classmethod
    def of(cls, outcome: Outcome) -> "TunedCase":
        """Takes the candidate that was measured again if there is one, and else the best of the search."""
        if outcome.confirmation:
            return cls(outcome, outcome.challenger, outcome.confirmation.challenger_us)
        if outcome.winner != outcome.default:
            return cls(outcome, outcome.winner, outcome.tuned_us)
        if outcome.runner_up and outcome.default_us:
            other, ratio = _timed_again(outcome, *outcome.runner_up)
            return cls(outcome, other, ratio * outcome.default_us)
        return cls(outcome, outcome.challenger, None)

    @property
    def speed_up(self) -> float | None:
        """Returns the default's time divided by the other candidate's."""
        return self.outcome.default_us / self.other_us if self.outcome.default_us and self.other_us else None

    @property
    def result(self) -> str:
        """Returns the verdict in words. The stored verdict `tie` says only that the default stays, so this says why."""
        outcome = self.outcome
        if outcome.verdict != TIE:
            return outcome.verdict.replace("_", " ")
        if self.speed_up is None:
            return "no rival"
        is_slower = (
            outcome.confirmation.high < 1 if outcome.confirmation else self.speed_up * _CLEARLY_SLOWER < 1
        )
        return "slower" if is_slower else "tie"

    def time_of(self, best: BestConfig) -> float:
        """Returns the time of an implementation's best config, on the scale of this case's other times."""
        default_us = self.outcome.default_us
        if best.candidate == self.other and self.other_us:
            return self.other_us
        if best.candidate == self.outcome.default and default_us:
            return default_us
        return best.over_default * default_us if best.over_default and default_us else best.time_us


def _timed_again(outcome: Outcome, other: Candidate, ratio: float) -> tuple[Candidate, float]:
    """Returns the search's runner-up and its ratio, unless fresh times prefer another config of its implementation.

    The table of best configs shows that other config, and one summary must not name two as the best.
    """
    for best in outcome.best_configs:
        is_alike = (best.backend, best.implementation) == (other.backend, other.implementation)
        if is_alike and best.over_default and best.candidate not in (other, outcome.default):
            return best.candidate, best.over_default
    return other, ratio


def tuned_cases(outcomes: Iterable[Outcome]) -> list[TunedCase]:
    """Returns the cases, first those that save the most time, and then the costliest."""
    ordered = sorted(
        outcomes, key=lambda outcome: (-outcome.saved_us, -outcome.count * (outcome.default_us or 0.0))
    )
    return list(map(TunedCase.of, ordered))
