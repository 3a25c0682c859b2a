"""Works out where the time goes, as count x median by case and by op, for the terminal and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from farm.analysis.case_identity import has_several_backends
from farm.analysis.results import has_other_timer, is_ever_wrong, records

_MOST_OF_THE_TIME = 0.8
_COSTLIEST = 10
_MOST_OPS = 9


@dataclass(frozen=True)
class OpTotal:
    """An OpTotal holds the time of one op's cases, or that of all the cheapest ops together."""

    op: str
    cases: int
    by_direction: dict[str, float]

    @property
    def total_us(self) -> float:
        """Returns the time of all directions."""
        return sum(self.by_direction.values())


@dataclass(frozen=True)
class TimeBreakdown:
    """A TimeBreakdown describes one pass over the workload on one kind of device."""

    label: str
    """This names the kind and the backend, as far as they differ between the run's breakdowns."""
    total_us: float
    cases: int
    untimed: int
    """This counts the cases that failed or are unsupported, and so are missing from the total."""
    chose_fastest: bool
    """This is true if some case was measured with several implementations. Such a case counts once."""
    vital: int
    """This is the smallest number of cases that take most of the time."""
    vital_share: float
    costliest: list[dict[str, Any]]
    """These are folded results, each with its `total_us` and `share`."""
    by_op: list[OpTotal]
    """The costliest op comes first."""
    timers: dict[str, int]
    """This counts the cases by their timer, the commonest first."""


def time_breakdown(results: pd.DataFrame) -> list[TimeBreakdown]:
    """Returns a breakdown of the folded results for each kind of device, and for each backend if they compete.

    With a tuning database, each case has one backend but not all have the same. They then make one pass together.
    """
    results = results.assign(
        total_us=results["count"] * results["median_us"], is_ever_wrong=is_ever_wrong(results)
    )
    backends_compete = has_several_backends(records(results[["key", "kind", "backend"]]))
    columns = ["kind", "backend"] if backends_compete else ["kind"]
    varying = [name for name in columns if results[name].nunique() > 1]
    return [
        _break_down(" · ".join(group[name].iloc[0] for name in varying), group)
        for _, group in results.groupby(columns, sort=False)
        if group["total_us"].sum() > 0
    ]


def _break_down(label: str, group: pd.DataFrame) -> TimeBreakdown:
    timed = group.dropna(subset="total_us")
    # The fastest implementation of a case is chosen only among those with the timer of its first.
    ranked = timed[~has_other_timer(timed, list(timed["backend"].unique()))]
    # One that is wrong on another case counts only if the case has no other.
    chosen = ranked.sort_values(["is_ever_wrong", "total_us"], kind="stable").drop_duplicates("key")
    cases = chosen.sort_values("total_us", kind="stable").iloc[::-1]
    total = cases["total_us"].sum()
    cases = cases.assign(share=cases["total_us"] / total)
    running_share = cases["share"].cumsum().to_numpy()
    vital = int(np.searchsorted(running_share, _MOST_OF_THE_TIME)) + 1
    return TimeBreakdown(
        label=label,
        total_us=total,
        cases=len(cases),
        untimed=group["key"].nunique() - len(cases),
        chose_fastest=len(cases) < len(timed),
        vital=vital,
        vital_share=running_share[vital - 1],
        costliest=records(cases.head(_COSTLIEST)),
        by_op=_total_by_op(cases),
        timers={str(timer): count for timer, count in cases["timer"].value_counts().items()},
    )


def _total_by_op(cases: pd.DataFrame) -> list[OpTotal]:
    ops = list(cases.groupby("op")["total_us"].sum().sort_values(ascending=False).index)
    if len(ops) > _MOST_OPS + 1:
        rest = f"{len(ops) - _MOST_OPS} other ops"
        cases = cases.assign(op=cases["op"].where(cases["op"].isin(ops[:_MOST_OPS]), rest))
        ops = [*ops[:_MOST_OPS], rest]
    totals, sizes = cases.groupby(["op", "direction"])["total_us"].sum(), cases["op"].value_counts()
    return [OpTotal(op, int(sizes[op]), totals[op].to_dict()) for op in ops]
