"""Where the time goes: count x median, by case and by op."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from farm.analysis.results import has_other_timer, records

_MOST_OF_THE_TIME = 0.8
_COSTLIEST = 10
_MOST_OPS = 9


@dataclass(frozen=True)
class TimeBreakdown:
    """One pass over the workload with one backend on one kind of device."""

    label: str
    total_us: float
    cases: int
    untimed: int
    """Cases that failed or are unsupported, and so are missing from the total."""
    chose_fastest: bool
    """Some case was measured with several implementations, and counts once."""
    vital: int
    """The fewest cases that take most of the time."""
    vital_share: float
    costliest: list[dict[str, Any]]
    by_op: dict[str, dict[str, float]]
    """Microseconds by op and direction, costliest op first."""


def time_breakdown(table: pd.DataFrame) -> list[TimeBreakdown]:
    varying = [name for name in ("kind", "backend") if table[name].nunique() > 1]
    return [
        _breakdown(" · ".join(group[name].iloc[0] for name in varying), group)
        for _, group in table.groupby(["kind", "backend"], sort=False)
        if group["total_us"].sum() > 0
    ]


def _breakdown(label: str, group: pd.DataFrame) -> TimeBreakdown:
    timed = group.dropna(subset="total_us")
    # The fastest implementation of a case is chosen only among those with the timer of its first.
    ranked = timed[~has_other_timer(timed, list(timed["backend"].unique()))]
    cases = ranked.sort_values("total_us", kind="stable").drop_duplicates("key").iloc[::-1]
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
        by_op=_by_op(cases),
    )


def _by_op(cases: pd.DataFrame) -> dict[str, dict[str, float]]:
    ops = list(cases.groupby("op")["total_us"].sum().sort_values(ascending=False).index)
    if len(ops) > _MOST_OPS + 1:
        rest = f"{len(ops) - _MOST_OPS} other ops"
        cases = cases.assign(op=cases["op"].where(cases["op"].isin(ops[:_MOST_OPS]), rest))
        ops = [*ops[:_MOST_OPS], rest]
    totals = cases.groupby(["op", "direction"])["total_us"].sum()
    return {op: totals[op].to_dict() for op in ops}
