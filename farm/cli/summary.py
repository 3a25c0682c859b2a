"""A run's summary: where the time goes, what failed, and the counts."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import pyarrow.compute as pc

from farm.analysis.labels import labels
from farm.analysis.results import FOLDED, folded_records
from farm.cli.side_by_side import compares_kernels, print_side_by_side
from farm.cli.terminal import print_table, say, wrapped
from farm.core.command_line import reproducer
from farm.core.formatting import counted, duration, first_line
from farm.core.manifest import coverage_lines
from farm.core.rows import Row
from farm.core.status import FAILURES, OK, STATUSES, UNSUPPORTED
from farm.store.runs.reading import StoredRun

_COSTLIEST = 10
_MOST_FAILURES = 50
_MOST_REASONS = 5
_MOST_ALIKE = 3
_UNSTEADY_SPREAD = 0.25
_COLUMNS = (
    *("command", "op", "direction", "dtype", "count", "file", "line", "device", "target", "message"),
    *("spread", "steady", "tuned", "cache", "build_s", "implausible"),
)


def print_summary(run: StoredRun) -> None:
    stored = run.rows([*FOLDED, *_COLUMNS])
    rows = stored.to_pylist()
    if compares_kernels(rows):
        print_side_by_side(stored, run.manifest.settings.backend)
    else:
        traced = {
            (each.traced_on, key): us for each in run.manifest.inputs for key, us in each.traced_us.items()
        }
        _print_costliest([each for each in folded_records(stored) if each["median_us"] is not None], traced)
        _print_building([row for row in rows if row["cache"]])
    if database := run.manifest.settings.tuning_db:
        tuned = sum(bool(row["tuned"]) and row["status"] != UNSUPPORTED for row in rows)
        say(f"{tuned:,} of {counted(len(rows), 'row')} ran a winner from {database}\n")
    if unsteady := sum((row["spread"] or 0) > _UNSTEADY_SPREAD or row["steady"] is False for row in rows):
        say(
            f"Unsteady, with times that drift or a spread over {_UNSTEADY_SPREAD:.0%}: {counted(unsteady, 'row')}.\n"
            "Other work on the machine, or a throttled GPU, is the usual cause.\n",
            fg="yellow",
        )
    _print_doubts([row for row in rows if row["status"] == OK and row["message"]])
    _print_unsupported([row for row in rows if row["status"] == UNSUPPORTED])
    failures = [row for row in rows if row["status"] in FAILURES]
    print_failures(run, failures[:_MOST_FAILURES])
    if len(failures) > _MOST_FAILURES:
        say(f"{len(failures) - _MOST_FAILURES:,} more failed; see farm show {run.location} --status failed\n")
    print_counts(run, [row["status"] for row in rows], sum(bool(row["implausible"]) for row in rows))


def variant_columns(rows: Sequence[Row]) -> list[str]:
    """The columns that tell two rows of one case apart."""
    variants = {(row["key"], row["kind"], row["backend"], row["implementation"]) for row in rows}
    named = {(key, kind, backend) for key, kind, backend, name in variants if name}
    columns = [name for name in ("kind", "backend") if len({row[name] for row in rows}) > 1]
    return columns + ["implementation"] * (len(named) < sum(bool(variant[3]) for variant in variants))


def _print_costliest(results: list[Row], traced: Mapping[tuple[str | None, str], float]) -> None:
    """One set of tables for each kind of device. `traced` has a trace's times, by device and key."""
    kinds = sorted({each["kind"] for each in results})
    for kind in kinds:
        own = sorted((each for each in results if each["kind"] == kind), key=lambda each: -_total_us(each))
        total, names = sum(map(_total_us, own)), labels(own[:_COSTLIEST])
        say(f"Costliest cases{f' on {kind}' * (len(kinds) > 1)} (count x median)", bold=True)
        is_traced = any((each["device"], each["key"]) in traced for each in own)
        figures = ("total", "share", "count", "median", *["traced"] * is_traced)
        rows = [
            (
                duration(time),
                f"{time / (total or 1):.0%}",
                each["count"],
                duration(each["median_us"]),
                *[duration(traced.get((each["device"], each["key"])))] * is_traced,
                names[each["key"]],
            )
            for each in own[:_COSTLIEST]
            for time in [_total_us(each)]
        ]
        print_table((*figures, "case"), rows, right=figures)
        say()
        _print_by_op(own, total)
        if len(timers := Counter(result["timer"] for result in own)) > 1:
            uses = ", ".join(f"{count:,} by {timer}" for timer, count in timers.most_common())
            say(f"These cases were timed differently, so their shares are rough: {uses}", fg="yellow")
        say(
            f"Total: {duration(total)} for {counted(len(own), 'timed case')}, an estimate from count x median\n",
            bold=True,
        )


def _print_by_op(results: list[Row], total: float) -> None:
    by_op = defaultdict(list)
    for each in results:
        by_op[each["op"].removeprefix("aten::")].append(_total_us(each))
    if 1 < len(by_op) < len(results):
        ordered = sorted(by_op.items(), key=lambda item: -sum(item[1]))
        if rest := ordered[_COSTLIEST:]:
            ordered[_COSTLIEST:] = [
                (counted(len(rest), "other op"), [time for _, times in rest for time in times])
            ]
        rows = [
            (duration(sum(times)), f"{sum(times) / (total or 1):.0%}", len(times), op)
            for op, times in ordered
        ]
        print_table(("total", "share", "cases", "op"), rows, right=("total", "share", "cases"))
        say()


def _total_us(result: Row) -> float:
    return result["count"] * result["median_us"]


def _print_building(rows: list[Row]) -> None:
    if rows:
        hits, seconds = sum(row["cache"] == "hit" for row in rows), sum(row["build_s"] or 0 for row in rows)
        say(f"Building took {duration(1e6 * seconds)}; cache: {hits:,} hit, {len(rows) - hits:,} miss\n")


def _print_doubts(rows: list[Row]) -> None:
    alike = defaultdict(list)
    for row in rows:
        alike[f"{row['backend']}/{row['implementation']}: {row['message']}"].append(row)
    for doubt, (first, *others) in list(alike.items())[:_MOST_FAILURES]:
        say(
            wrapped(f"{first['file']}:{first['line']}{f' and {len(others):,} more' * bool(others)}: {doubt}"),
            fg="yellow",
        )
    if rows:
        say()


def _print_unsupported(rows: list[Row]) -> None:
    reasons = Counter(first_line(row["message"]) for row in rows)
    for reason, times in reasons.most_common(_MOST_REASONS):
        say(wrapped(f"unsupported, {counted(times, 'row')}: {reason}"))
    if len(reasons) > _MOST_REASONS:
        say(f"unsupported for {len(reasons) - _MOST_REASONS} more reasons; see --status unsupported")
    if reasons:
        say()


def print_failures(run: StoredRun, failures: Sequence[Row]) -> None:
    alike = defaultdict(list)
    for row in failures:
        alike[row["status"], first_line(row["message"]), row["backend"]].append(row)
    for (status, cause, _), rows in alike.items():
        for row in rows[:_MOST_ALIKE]:
            say(f"{row['file']}:{row['line']}: {status}: {cause}", fg="red")
            say(f"  {reproducer(row, run.manifest)}")
        if len(rows) > _MOST_ALIKE:
            say(f"  and {len(rows) - _MOST_ALIKE:,} more with this cause")
    if failures:
        say()


def print_counts(run: StoredRun, statuses: Sequence[str], implausible: int = 0) -> None:
    counts = Counter(statuses)
    parts = [f"{counts[status]:,} {status}" for status in STATUSES if counts[status]] or ["no rows"]
    if implausible:
        parts.append(f"{counted(implausible, 'time')} implausible")
    if run.rejected_lines:
        parts.append(f"{counted(run.rejected_lines, 'line')} rejected")
    if (state := run.state) != "finished":
        parts.append(f"{state} at {len(statuses):,} of {run.manifest.planned:,}")
    all_well = not run.rejected_lines and not any(counts[status] for status in FAILURES)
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


def print_location(run: StoredRun) -> None:
    warn_of_other_processes(run)
    for line in coverage_lines(run.manifest):
        say(line)
    for device in run.manifest.taken_out:
        say(f"Taken out: {device.slot}: {device.reason}")
    say(f"Results: {run.location}")
