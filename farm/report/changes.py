"""Sets a night's verdicts, or those against another run, beside the report's results."""

from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from farm.analysis.case_identity import KERNEL
from farm.analysis.comparing import compare_runs
from farm.core.command_line import reproducer
from farm.core.verdicts import ADDED, AGAINST, REGRESSED, SAME, UNDECIDED, CaseVerdict, Comparison
from farm.report import verdict_text as wording
from farm.report.results_table import result_numbers, with_medians
from farm.store.gate.records import stored_verdicts
from farm.store.runs.reading import StoredRun

_MOST_LISTED = 25
_MOST_POINTS = 1000
_NUMBERS = ("ratio", "low", "high", "base_us", "new_us")


@dataclass(frozen=True)
class Changes:
    """A Changes holds what the page's section on verdicts shows."""

    comparison: Comparison
    is_gate: bool
    accept: str | None
    """This is the command that accepts a night's verdicts. It is None in a comparison with another run."""
    red: dict[str, int]
    """By verdict, this counts the cases that fail the gate."""
    worst: dict[str, Any] | None
    """This is the regression that costs the most time, with its `reproducer`."""
    lost_us: float
    listed: list[dict[str, Any]]
    """Each of these verdicts has the number of its `result`, or None if the case is missing."""
    unlisted: int
    points: list[int]


def with_changes(
    run: StoredRun, base: StoredRun | None, table: pd.DataFrame, min_effect: float
) -> tuple[pd.DataFrame, Changes | None]:
    """Returns the table and the section on verdicts, which is None if there is nothing to compare with.

    The table gains the columns `verdict`, `note`, `ratio`, `low`, `high` and `base_us`.
    """
    comparison = stored_verdicts(run) if base is None else compare_runs(base, run, min_effect)
    if comparison is None:
        return table, None
    numbers = result_numbers(table)

    def result(case: CaseVerdict) -> int | None:
        return numbers.get(tuple(getattr(case, name) or "" for name in KERNEL)) if case.status else None

    def describe(case: CaseVerdict) -> dict[str, Any]:
        texts = {"note": wording.remark(case, comparison), "kernel_change": wording.kernel_change(case)}
        return asdict(case) | texts | {"result": result(case)}

    placed = {number: case for case in comparison.cases if (number := result(case)) is not None}
    columns = {name: [getattr(case, name) for case in placed.values()] for name in ("verdict", *_NUMBERS)}
    columns["note"] = [wording.remark(case, comparison) for case in placed.values()]
    table = table.join(pd.DataFrame(columns, list(placed)).astype(dict.fromkeys(_NUMBERS, float)))
    # The page then gives a case one time, the one that it was judged by.
    table = with_medians(table, table["new_us"].fillna(table["median_us"]))

    red = [case for case in comparison.cases if case.fails_gate]
    slower = sorted((case for case in red if case.verdict == REGRESSED), key=_lost_us, reverse=True)
    others = [
        case
        for case in comparison.cases
        if not case.fails_gate and (case.kernels_changed or case.verdict not in (SAME, UNDECIDED, ADDED))
    ]
    notable = [*slower, *(case for case in red if case.verdict != REGRESSED), *others]
    worst = describe(slower[0]) if slower else None
    compared = table[table["ratio"].notna() & (table["total_us"] > 0)]
    drawn = compared.assign(plain=compared["verdict"].isin([SAME, UNDECIDED]), cheap=-compared["total_us"])
    return table, Changes(
        comparison=comparison,
        is_gate=base is None,
        accept=wording.accept_command(run.location) if base is None and not run.is_paired else None,
        red={verdict: sum(case.verdict == verdict for case in red) for verdict in AGAINST},
        worst=worst and worst | {"reproducer": reproducer(worst, run.manifest)},
        lost_us=sum(map(_lost_us, slower)),
        listed=[describe(case) for case in notable[:_MOST_LISTED]],
        unlisted=max(0, len(notable) - _MOST_LISTED),
        points=drawn.sort_values(["plain", "cheap"]).index[:_MOST_POINTS].tolist(),
    )


def _lost_us(case: CaseVerdict) -> float:
    return case.count * ((case.new_us or 0) - (case.base_us or 0))
