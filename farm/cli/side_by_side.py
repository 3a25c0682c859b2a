"""Prints the backends and implementations of a run side by side, with one row for each size or case."""

from collections.abc import Collection, Sequence

import pandas as pd

from farm.analysis.compared_case import HOW_TO_CONFIRM, ComparedCase
from farm.analysis.labels import labels
from farm.analysis.results import FoldedResults, records
from farm.analysis.side_by_side import SideBySide, side_by_side
from farm.analysis.sweeps import Sweeps, sweeps_of
from farm.cli.terminal import print_table, say, terminal_width, wrapped
from farm.core.formatting import counted, duration, speed_up
from farm.core.settings import Settings
from registry.implementation_record import REFERENCE

_COSTLIEST = 20
_MOST_SWEEPS = 8
_MOST_SIZES = 32
_ALWAYS_IN_COLUMNS = 4
"""More kernels than this get a column each only if the terminal is wide enough."""


def print_side_by_side(
    rows: pd.DataFrame, results: FoldedResults, settings: Settings, keys: Collection[str] | None = None
) -> None:
    """Prints the sweeps, the costliest other cases, and the totals. `results` holds the folded `rows`.

    With `keys`, it prints only those cases, and shortens no sweep.
    """
    most_sweeps, most_sizes = (_MOST_SWEEPS, _MOST_SIZES) if keys is None else (None, None)
    sweeps = sweeps_of(
        results.table, settings.backend, most_sweeps=most_sweeps, most_sizes=most_sizes, keys=keys
    )
    _print_sweeps(sweeps, settings.min_effect)
    summaries = side_by_side(results.table, settings.backend, keys)
    for summary in summaries:
        where = f" on {summary.kind}" if summaries[0].kind != summaries[-1].kind else ""
        others = [case for case in summary.cases if (summary.kind, case.key) not in sweeps.covered]
        if others and not _has_only_answers(summary):
            which = "cases" if len(others) == len(summary.cases) else "other cases"
            say(f"Costliest {which}{where}, with speed-ups over {summary.kernels[0]}", bold=True)
            _print_cases(summary.kernels, others, results.table, settings.min_effect)
        elif len(summary.cases) > 1:
            say(f"Totals{where}, with speed-ups over {summary.kernels[0]}", bold=True)
        else:
            continue
        _print_totals(summary, rows.assign(result=results.result_of_row))
        _print_remarks(summary)


def print_lone_sweeps(results: pd.DataFrame, settings: Settings) -> bool:
    """Prints a run with one kernel for each case, if it is only a few short sweeps. Returns whether it is.

    A list with counts is a model's, and its reader asks first where the time goes.
    """
    if len(results) > _MOST_SWEEPS * _MOST_SIZES or (results["count"] > 1).any():
        return False
    sweeps = sweeps_of(results, settings.backend, most_sweeps=_MOST_SWEEPS)
    if sweeps.uncovered or any(len(sweep.kernels) > 1 or sweep.sizes > _MOST_SIZES for sweep in sweeps.shown):
        return False
    _print_sweeps(sweeps, settings.min_effect)
    return bool(sweeps.shown)


def _print_sweeps(sweeps: Sweeps, min_effect: float) -> None:
    for sweep in sweeps.shown:
        over = f", with speed-ups over {sweep.kernels[0]}" if len(sweep.kernels) > 1 else ""
        say(wrapped(sweep.title + over), bold=True)
        cases = [case for _, case in sweep.points]
        titles, lines = _kernel_columns(sweep.kernels, cases, min_effect, terminal_width() - len(sweep.axis))
        lines = [[str(size), *line] for (size, _), line in zip(sweep.points, lines, strict=True)]
        print_table((sweep.axis, *titles), lines, right={sweep.axis, *titles} - {"fastest", "best other"})
        if len(lines) < sweep.sizes:
            say(f"These are {len(lines):,} of {sweep.sizes:,} sizes; farm show lists all")
        say()
    _explain_unconfirmed([case for sweep in sweeps.shown for _, case in sweep.points], min_effect)
    if sweeps.unshown:
        say(f"and {counted(sweeps.unshown, 'more sweep')}, which farm show lists\n")


def _print_cases(
    kernels: Sequence[str], cases: Sequence[ComparedCase], results: pd.DataFrame, min_effect: float
) -> None:
    costliest = cases[:_COSTLIEST]
    names = labels(records(results[results["key"].isin([case.key for case in costliest])]))
    titles, lines = _kernel_columns(kernels, costliest, min_effect, terminal_width() - 30)
    lines = [[str(case.count), *line, names[case.key]] for case, line in zip(costliest, lines, strict=True)]
    print_table(("count", *titles, "case"), lines, right={"count", *titles} - {"fastest", "best other"})
    if len(cases) > _COSTLIEST:
        say(f"and {len(cases) - _COSTLIEST:,} more")
    say()
    _explain_unconfirmed(costliest, min_effect)


def _explain_unconfirmed(cases: Sequence[ComparedCase], min_effect: float) -> None:
    if any(case.has_unconfirmed_lead(min_effect) for case in cases):
        say(f"{wrapped(HOW_TO_CONFIRM)}\n")


def _kernel_columns(
    kernels: Sequence[str], cases: Sequence[ComparedCase], min_effect: float, room: int
) -> tuple[list[str], list[list[str]]]:
    """Returns the titles, and each case's cells. If the kernels need more than `room`, only the best are shown."""
    base, *others = kernels
    lines = [_cells(case, base, base)[:1] for case in cases]
    if not others:
        return [base], lines
    # A kernel takes its name or a time, and then a speed-up and two gaps.
    if len(kernels) <= _ALWAYS_IN_COLUMNS or sum(max(len(name), 8) + 9 for name in kernels) + 8 <= room:
        titles = [title for kernel in others for title in (kernel, "")]
        for case, line in zip(cases, lines, strict=True):
            line += [cell for kernel in others for cell in _cells(case, kernel, base)]
    else:
        titles = ["best other", "time", "", "failed"]
        for case, line in zip(cases, lines, strict=True):
            best = next((name for name in case.eligible_times if name != base), "-")
            line += [best, *_cells(case, best, base), f"{case.failures} of {len(case.entries)}"]
    winners = [case.winner_text(min_effect) for case in cases]
    return [base, *titles, "fastest"], [[*line, winner] for line, winner in zip(lines, winners, strict=True)]


def _cells(case: ComparedCase, kernel: str, base: str) -> list[str]:
    """Returns the kernel's time or else its status, and its speed-up."""
    entry = case.entries.get(kernel)
    if entry is None or entry.time_us is None:
        return [entry.status if entry else "-", ""]
    if ratio := case.speed_up(kernel, base):
        return [duration(entry.time_us), speed_up(ratio)]
    return [duration(entry.time_us), "other timer" if entry.has_other_timer else ""]


def _print_remarks(summary: SideBySide) -> None:
    """Says which times win nothing, and why."""
    entries = [(name, entry) for case in summary.cases for name, entry in case.entries.items()]
    if wrong := sorted({name for name, entry in entries if entry.is_wrong_elsewhere}):
        names = ", ".join(wrong[:_COSTLIEST] + ["..."] * (len(wrong) > _COSTLIEST))
        say(wrapped(f"A kernel that is wrong on any case of an op cannot be the fastest: {names}") + "\n")
    if timers := [entry.timer for _, entry in entries if entry.has_other_timer and not entry.is_answer]:
        names = ", ".join(sorted(set(timers)))
        cause = f"No speed-up counts {counted(len(timers), 'time')} by another timer ({names})."
        say(wrapped(f"{cause} farm ab measures two kernels with one timer.") + "\n", fg="yellow")


def _has_only_answers(summary: SideBySide) -> bool:
    """Says whether every timed rival of the reference is an answer. Those have a table of their own."""
    rivals = [entry for case in summary.cases for name, entry in case.entries.items() if name != REFERENCE]
    timed = [entry for entry in rivals if entry.time_us]
    return bool(timed) and all(entry.is_answer for entry in timed)


def _print_totals(summary: SideBySide, rows: pd.DataFrame) -> None:
    lines = []
    for standing in summary.standings:
        kernel = standing.kernel
        own = rows[
            rows["result"].isin(
                [case.entries[kernel].result for case in summary.cases if kernel in case.entries]
            )
        ]
        hits, misses = (int((own["cache"] == state).sum()) for state in ("hit", "miss"))
        lines.append(
            (
                *(kernel, f"{standing.timed}/{standing.tried}", duration(standing.total_us)),
                *(speed_up(standing.speed_up), speed_up(standing.geomean)),
                duration(1e6 * own["build_s"].sum()),
                f"{hits:,} hit, {misses:,} miss" if hits + misses else "-",
            )
        )
    figures = ("passed", "total", "whole list", "geomean", "building")
    print_table((summary.noun, *figures, "cache"), lines, right=figures)
    say()
