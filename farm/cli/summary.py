"""Prints a run's summary: where the time goes, what failed, and the counts."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow.compute as pc

from farm.analysis.failure_causes import causes_of
from farm.analysis.fast_p import JUDGE, fast_p, ran_no_solution
from farm.analysis.labels import labels
from farm.analysis.results import FOLDED, PAIRED, as_frame, fold
from farm.analysis.side_by_side import compares_kernels
from farm.analysis.time_breakdown import TimeBreakdown, time_breakdown
from farm.analysis.timing_doubts import UNSTEADY_SPREAD, is_unsteady
from farm.analysis.what_ran import what_ran
from farm.cli.answers import print_answers, print_fast_p
from farm.cli.side_by_side import print_lone_sweeps, print_side_by_side
from farm.cli.terminal import print_table, say, wrapped
from farm.core.author_message import last_place
from farm.core.formatting import counted, duration, first_line
from farm.core.manifest import coverage_lines
from farm.core.masking import shell_command
from farm.core.rows import Row
from farm.core.status import FAILURES, OK, STATUSES, UNSUPPORTED
from farm.store.runs.reading import StoredRun

_MOST_FAILURES = 50
_MOST_ANSWERS = 50
_MOST_REASONS = 5
_MOST_ALIKE = 3
_MOST_NAMED = 12
_COLUMNS = (
    *("command", "op", "direction", "dtype", "count", "file", "line", "device", "target", "message"),
    *("spread", "steady", "tuned", "cache", "build_s", "implausible", "bytes", "seed"),
    *("flops", "uncertainty"),
)


def print_summary(run: StoredRun) -> None:
    """Prints what `farm run` shows when it ends."""
    stored = run.rows([*FOLDED, *PAIRED, *_COLUMNS])
    rows: list[Row] = stored.to_pylist()
    table = as_frame(stored)
    results = fold(table)
    print_answers(run, results.table, _MOST_ANSWERS)
    if compares_kernels(results.table):
        if run.manifest.plan != JUDGE:
            print_side_by_side(table, results, run.manifest.settings)
    else:
        inputs = run.manifest.inputs
        traced = {
            (file.traced_on, key): time_us for file in inputs for key, time_us in file.traced_us.items()
        }
        if traced or not print_lone_sweeps(results.table, run.manifest.settings):
            for breakdown in time_breakdown(results.table):
                _print_time_breakdown(breakdown, traced)
        _print_building([row for row in rows if row["cache"]])
    if database := run.manifest.settings.tuning_db:
        tuned = sum(bool(row["tuned"]) and row["status"] != UNSUPPORTED for row in rows)
        say(f"{tuned:,} of {counted(len(rows), 'row')} ran a winner from {database}\n")
    if unsteady := int(is_unsteady(table).sum()):
        say(
            f"Unsteady, with times that drift or a spread over {UNSTEADY_SPREAD:.0%}: {counted(unsteady, 'row')}.\n"
            "Other work on the machine, or a throttled GPU, is the usual cause.\n",
            fg="yellow",
        )
    _print_doubts([row for row in rows if row["status"] == OK and row["message"]])
    print_unsupported(run, results.table)
    print_failures(run, results.table, _MOST_FAILURES)
    print_fast_p(fast_p(results.table, run))
    say(wrapped(what_ran(results.table)))
    print_counts(run, [row["status"] for row in rows], sum(bool(row["implausible"]) for row in rows))


def _print_time_breakdown(breakdown: TimeBreakdown, traced: Mapping[tuple[str | None, str], float]) -> None:
    """Prints the costliest cases and ops. `traced` holds the times of a GPU trace, by device and key."""
    where = f" on {breakdown.label}" if breakdown.label else ""
    say(f"Costliest cases{where} (count x median)", bold=True)
    costliest, names = breakdown.costliest, labels(breakdown.costliest)
    is_traced = any((case["device"], case["key"]) in traced for case in costliest)
    figures = ["total", "share", "count", "median", *(["traced"] if is_traced else [])]
    lines = [
        (
            *(duration(case["total_us"]), f"{case['share']:.0%}", case["count"], duration(case["median_us"])),
            *([duration(traced.get((case["device"], case["key"])))] if is_traced else []),
            names[case["key"]],
        )
        for case in costliest
    ]
    print_table((*figures, "case"), lines, right=figures)
    say()
    _print_by_op(breakdown)
    if len(breakdown.timers) > 1:
        uses = ", ".join(f"{count:,} by {timer}" for timer, count in breakdown.timers.items())
        say(f"These cases were timed differently, so their shares are rough: {uses}", fg="yellow")
    total, cases = duration(breakdown.total_us), counted(breakdown.cases, "timed case")
    say(f"Total: {total} for {cases}, an estimate from count x median\n", bold=True)


def _print_by_op(breakdown: TimeBreakdown) -> None:
    if 1 < len(breakdown.by_op) < breakdown.cases:
        lines = [
            (
                *(duration(total.total_us), f"{total.total_us / breakdown.total_us:.0%}"),
                *(total.cases, total.op.removeprefix("aten::")),
            )
            for total in breakdown.by_op
        ]
        print_table(("total", "share", "cases", "op"), lines, right=("total", "share", "cases"))
        say()


def _print_building(rows: list[Row]) -> None:
    if rows:
        hits, seconds = sum(row["cache"] == "hit" for row in rows), sum(row["build_s"] or 0 for row in rows)
        say(f"Building took {duration(1e6 * seconds)}; cache: {hits:,} hit, {len(rows) - hits:,} miss\n")


def _print_doubts(rows: list[Row]) -> None:
    """Prints the messages of rows that passed, such as the reason why a time is implausible."""
    alike = defaultdict(list)
    for row in rows:
        alike[f"{row['backend']}/{row['implementation']}: {row['message']}"].append(row)
    for doubt, (first, *others) in list(alike.items())[:_MOST_FAILURES]:
        more = f" and {len(others):,} more" if others else ""
        say(wrapped(f"{first['file']}:{first['line']}{more}: {doubt}"), fg="yellow")
    if rows:
        say()


def print_unsupported(run: StoredRun, results: pd.DataFrame, noun: str = "case") -> None:
    """Prints the commonest reasons why the folded results are unsupported."""
    causes = causes_of(results[results["status"] == UNSUPPORTED], run.manifest, _MOST_REASONS)
    for cause in causes.commonest:
        backend = f" with {cause.backend}" if len(run.manifest.settings.backend) > 1 else ""
        say(wrapped(f"unsupported{backend}, {counted(cause.results, noun)}: {cause.headline}"))
    if unlisted := causes.distinct - len(causes.commonest):
        say(f"unsupported for {counted(unlisted, 'more reason')}; see --status unsupported")
    if causes.results:
        say()


def print_failures(run: StoredRun, results: pd.DataFrame, most_causes: int) -> None:
    """Prints the failures among the folded results by cause, with commands that reproduce the smallest cases."""
    causes = causes_of(results[results["failed"]], run.manifest, most_causes)
    for cause in causes.commonest:
        for example in cause.examples[:_MOST_ALIKE]:
            place, name = f"{example['file']}:{example['line']}", example["implementation"]
            culprit = f" ({name})" if name else ""
            say(f"{place}: {cause.status}: {first_line(example['message'])}{culprit}", fg="red")
            if run.manifest.settings.solutions or run.manifest.plan == JUDGE:
                for line in last_place(example["message"] or ""):
                    say(line)
            say(f"  {example['reproducer']}")
        if cause.results > _MOST_ALIKE:
            named = cause.implementations[:_MOST_NAMED] + ["..."] * (len(cause.implementations) > _MOST_NAMED)
            names = f", in {', '.join(named)}" if len(named) > 1 else ""
            say(f"  and {cause.results - _MOST_ALIKE:,} more with this cause{names}")
    if unlisted := causes.results - sum(cause.results for cause in causes.commonest):
        say(f"{unlisted:,} more failed; see farm show {shell_command([str(run.location)])} --status failed")
    if causes.results:
        say()


def print_counts(run: StoredRun, statuses: Sequence[str], implausible: int = 0) -> None:
    """Prints how many rows have each status, and then where the run is stored."""
    counts = Counter(statuses)
    parts = [f"{counts[status]:,} {status}" for status in STATUSES if counts[status]] or ["no rows"]
    if implausible:
        parts.append(f"{counted(implausible, 'time')} implausible")
    if run.rejected_lines:
        parts.append(f"{counted(run.rejected_lines, 'line')} rejected")
    if (state := run.state) != "finished":
        parts.append(f"{state} at {len(statuses):,} of {run.manifest.planned:,}")
    if is_in_vain := ran_no_solution(run):
        parts.append("no solution could run")
    all_well = not (run.rejected_lines or is_in_vain or any(counts[status] for status in FAILURES))
    say(", ".join(parts), bold=True, fg="green" if all_well else "red")
    print_location(run)


def warn_of_other_processes(run: StoredRun) -> None:
    """Says how many rows were timed while another process was using their GPU, and on which hosts."""
    rows = run.rows(["other_processes", "host"])
    shared = rows.filter(pc.greater(rows["other_processes"], 0))
    if shared.num_rows:
        hosts = ", ".join(sorted(shared["host"].unique().to_pylist()))
        warning = (
            f"Another process was using the GPU on {hosts} during {counted(shared.num_rows, 'row')}, "
            "so those times may be too long. The column other_processes marks them."
        )
        say(wrapped(warning), fg="yellow")


def warn_of_guesses(run: StoredRun) -> None:
    """Says how many cases rest on a guess, and lists the commonest guesses with their first lines."""
    rows = run.rows(["key", "file", "line", "guessed"])
    cases = {row["key"]: row for row in rows.filter(pc.is_valid(rows["guessed"])).to_pylist()}
    if not cases:
        return
    say(
        f"farm guessed a part of {counted(len(cases), 'case')}; the column guessed marks the rows.",
        fg="yellow",
    )
    for guessed, count in Counter(row["guessed"] for row in cases.values()).most_common(_MOST_REASONS):
        file, line = min((row["file"], row["line"]) for row in cases.values() if row["guessed"] == guessed)
        more = f" and {count - 1:,} more" if count > 1 else ""
        say(wrapped(f"{file}:{line}{more}: {guessed}", "  "), fg="yellow")


def print_location(run: StoredRun) -> None:
    """Prints where the run is stored, after any warnings about its devices, its guesses and its coverage."""
    warn_of_other_processes(run)
    warn_of_guesses(run)
    for line in coverage_lines(run.manifest):
        say(line)
    for device in run.manifest.taken_out:
        say(f"Taken out: {device.slot}: {device.reason}")
    say(f"Results: {run.location}")
