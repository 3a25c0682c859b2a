"""Sets a night's verdicts, or those against another run, beside the report's results."""

import re
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from farm.analysis.case_identity import KERNEL
from farm.analysis.comparing import compare_runs
from farm.core.command_line import reproducer
from farm.core.masking import shell_command
from farm.core.status import FAILURES
from farm.core.verdicts import ADDED, AGAINST, REGRESSED, SAME, UNDECIDED, CaseVerdict, Comparison
from farm.report import verdict_text as wording
from farm.report.results_table import result_numbers, with_medians
from farm.store.gate.records import stored_verdicts
from farm.store.runs.reading import StoredRun

_MOST_LISTED = 25
_MOST_POINTS = 1000
_NUMBERS = ("ratio", "low", "high", "base_us", "new_us")
_COMMAND_AT_END = re.compile(r"(.*?:) (farm accept .*)", re.DOTALL)


@dataclass(frozen=True)
class Changes:
    """A Changes holds what the page's section on verdicts shows."""

    comparison: Comparison
    is_gate: bool
    accept: str | None
    """This is the command that accepts a night's verdicts. It is None in a comparison with another run."""
    red: dict[str, int]
    """By verdict, this counts the cases that fail the gate."""
    onsets: dict[str, str]
    """By verdict, this says since when those cases have failed."""
    worst: dict[str, Any] | None
    """This is the regression that costs the most time, with its `reproducer`."""
    lost_us: float
    suspects: int
    """This counts the undecided cases that look slower."""
    worst_suspect: dict[str, Any] | None
    notes: list[tuple[str, str]]
    """Each of the comparison's notes is split into its text, and the command that it ends in, if any."""
    listed: list[dict[str, Any]]
    """Each of these verdicts has the number of its `result`, or None if the case is missing."""
    unlisted: int
    list_all: str
    """This command lists every verdict."""
    points: list[int]

    def for_scripts(self, run: StoredRun) -> dict[str, Any]:
        """Returns what the page's scripts read."""
        return {
            "points": self.points,
            "min_effect": self.comparison.min_effect,
            "is_paired": run.is_paired and self.is_gate,
            "missing": [(case.key, case.command) for case in self.comparison.cases if case.status is None],
        }


def with_changes(
    run: StoredRun, base: StoredRun | None, table: pd.DataFrame, min_effect: float
) -> tuple[pd.DataFrame, Changes | None]:
    """Returns the table and the section on verdicts, which is None if there is nothing to compare with.

    The table gains the columns `verdict`, `note`, `is_excused`, `ratio`, `low`, `high`, `base_us` and `new_us`.
    """
    comparison = stored_verdicts(run) if base is None else compare_runs(base, run, min_effect)
    if comparison is None:
        return table, None
    numbers = result_numbers(table)

    def result(case: CaseVerdict) -> int | None:
        return numbers.get(tuple(getattr(case, name) or "" for name in KERNEL)) if case.status else None

    def describe(case: CaseVerdict) -> dict[str, Any]:
        return asdict(case) | {
            "note": _note(case, comparison),
            "kernel_change": wording.kernel_change(case),
            "is_excused": wording.is_excused(case),
            "result": result(case),
        }

    placed = {number: case for case in comparison.cases if (number := result(case)) is not None}
    table = _with_verdicts(table, placed, comparison)
    red = [case for case in comparison.cases if case.fails_gate]
    slower = sorted((case for case in red if case.verdict == REGRESSED), key=_lost_us, reverse=True)
    undecided = wording.undecided_cases(comparison)
    suspects = [case for case in undecided if wording.looks_slower(case, comparison)]
    others = [case for case in comparison.cases if _is_of_note(case)]
    # Each group has a limit of its own, so that a long one does not hide the next.
    groups = [slower, [case for case in red if case.verdict != REGRESSED], undecided, others]
    listed = [case for group in groups for case in group[:_MOST_LISTED]]
    worst = describe(slower[0]) if slower else None
    compared = table[table["ratio"].notna() & (table["total_us"] > 0)]
    rank = compared["verdict"].map({UNDECIDED: 1, SAME: 2}).fillna(0)
    drawn = compared.assign(rank=rank).sort_values(["rank", "total_us"], ascending=[True, False])
    return table, Changes(
        comparison=comparison,
        is_gate=base is None,
        accept=wording.accept_command(run.location) if base is None and not run.is_paired else None,
        red={verdict: sum(case.verdict == verdict for case in red) for verdict in AGAINST},
        onsets={
            verdict: wording.onset((case for case in red if case.verdict == verdict), comparison)
            for verdict in AGAINST
        },
        worst=worst and worst | {"reproducer": reproducer(worst, run.manifest)},
        lost_us=sum(map(_lost_us, slower)),
        suspects=len(suspects),
        worst_suspect=describe(suspects[0]) if suspects else None,
        notes=[_split_command(note) for note in comparison.notes],
        listed=list(map(describe, listed)),
        unlisted=sum(map(len, groups)) - len(listed),
        list_all=shell_command(
            ["farm", "compare", *(str(side.location) for side in (base, run) if side), "--all"]
            + (["--min-effect", str(min_effect)] if base else [])
        ),
        points=drawn.index[:_MOST_POINTS].tolist(),
    )


def _with_verdicts(
    table: pd.DataFrame, placed: dict[int, CaseVerdict], comparison: Comparison
) -> pd.DataFrame:
    """Returns the table with the verdicts, which `placed` gives by result."""
    columns = {name: [getattr(case, name) for case in placed.values()] for name in ("verdict", *_NUMBERS)}
    columns["note"] = [_note(case, comparison) for case in placed.values()]
    table = table.join(pd.DataFrame(columns, list(placed)).astype(dict.fromkeys(_NUMBERS, float)))
    table["is_excused"] = table.index.isin(
        [number for number, case in placed.items() if wording.is_excused(case)]
    )
    # An op without a reference passes by itself, and fails only when its answer is compared with the base's.
    for number, case in placed.items():
        if case.status in FAILURES and not table.at[number, "failed"]:
            message = case.note.partition(f"{case.status}: ")[2]
            table.loc[number, ["status", "failed", "message"]] = case.status, True, message
    # The page gives a case one time, the one that it was judged by.
    return with_medians(table, table["new_us"].fillna(table["median_us"]))


def _is_of_note(case: CaseVerdict) -> bool:
    """Says whether a case is listed although it passes the gate and is decided."""
    if case.fails_gate or case.verdict == UNDECIDED:
        return False
    return case.kernels_changed or case.verdict not in (SAME, ADDED) or wording.is_excused(case)


def _note(case: CaseVerdict, comparison: Comparison) -> str:
    return "; ".join(filter(None, [wording.explanation(case, comparison), wording.kernel_change(case)]))


def _split_command(note: str) -> tuple[str, str]:
    match = _COMMAND_AT_END.fullmatch(note)
    return (match[1], match[2]) if match else (note, "")


def _lost_us(case: CaseVerdict) -> float:
    return case.count * ((case.new_us or 0) - (case.base_us or 0))
