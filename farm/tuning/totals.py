"""Adds up the outcomes of a tuning run, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from farm.core.trials import UNTRIED
from farm.store.database.implementation_results import BestConfig
from farm.tuning.case_outcome import Outcome


@dataclass(frozen=True)
class TuningTotals:
    """A TuningTotals sums the outcomes on one kind of device. Its times are for one pass over the workload."""

    kind: str
    outcomes: list[Outcome]
    default_us: float
    saved_us: float
    interval: tuple[float, float] | None
    """These are the bounds of the estimated speed-up, or None if nothing is saved."""
    untried_us: float
    """This is the time of the cases for which only the default ran."""
    verdicts: Counter[str]
    trials: int

    @property
    def tuned_us(self) -> float:
        """Returns the estimated time of a pass with the winners."""
        return self.default_us - self.saved_us


def totals_by_kind(outcomes: Sequence[Outcome]) -> list[TuningTotals]:
    """Returns the totals of each kind of device, in the order of the outcomes."""
    kinds = dict.fromkeys(outcome.kind for outcome in outcomes)
    return [_add_up(kind, [outcome for outcome in outcomes if outcome.kind == kind]) for kind in kinds]


def _add_up(kind: str, outcomes: list[Outcome]) -> TuningTotals:
    saved_us = sum(outcome.saved_us for outcome in outcomes)
    return TuningTotals(
        kind=kind,
        outcomes=outcomes,
        default_us=_default_us(outcomes),
        saved_us=saved_us,
        interval=_estimated_gain(outcomes) if saved_us else None,
        untried_us=_default_us(outcome for outcome in outcomes if outcome.verdict == UNTRIED),
        verdicts=Counter(outcome.verdict for outcome in outcomes),
        trials=sum(outcome.trials.total for outcome in outcomes),
    )


def _default_us(outcomes: Iterable[Outcome]) -> float:
    return sum(outcome.count * (outcome.default_us or 0.0) for outcome in outcomes)


def best_configs_by_implementation(
    outcomes: Sequence[Outcome],
) -> dict[str, list[tuple[Outcome, BestConfig]]]:
    """Groups the best configs of the user's implementations under titles such as `gemm/mine`."""
    found: dict[str, list[tuple[Outcome, BestConfig]]] = {}
    for outcome in outcomes:
        for best in outcome.own_best_configs:
            backend = "" if best.backend == "eager" else f" under {best.backend}"
            found.setdefault(f"{outcome.op}/{best.implementation}{backend}", []).append((outcome, best))
    return found


def _estimated_gain(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    """Returns the lower and upper bound of the speed-up of one pass over the workload.

    They assume that every winner is at the low end of its interval, or that every winner is at the high end.
    """

    def speedup(end: int) -> float:
        before_us = after_us = 0.0
        for outcome in outcomes:
            time_us = outcome.count * (outcome.default_us or 0.0)
            gain = outcome.gain_interval[end] if outcome.gain_interval else outcome.gain or 1.0
            before_us += time_us
            after_us += time_us / gain
        return before_us / after_us

    return speedup(0), speedup(1)
