"""A run's summary: where the time goes, what failed, and the counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from farm.analysis.results import FOLDED, folded_records
from farm.cli.side_by_side import compares_backends, print_side_by_side
from farm.cli.terminal import print_table, say
from farm.core.command_line import reproducer
from farm.core.formatting import counted, duration, first_line, short_command
from farm.core.jobs import Row
from farm.core.status import FAILURES, OK, STATUSES, UNSUPPORTED
from farm.store.runs.reading import StoredRun

_COSTLIEST = 10
_MOST_FAILURES = 50
_MOST_REASONS = 5
_UNSTEADY_SPREAD = 0.25
_COLUMNS = (
    *("command", "count", "file", "line", "target", "message"),
    *("spread", "steady", "tuned", "cache", "build_s", "implausible"),
)


def print_summary(run: StoredRun) -> None:
    stored = run.rows([*FOLDED, *_COLUMNS])
    rows = stored.to_pylist()
    if compares_backends(rows):
        print_side_by_side(stored, run.manifest.settings.backend)
    else:
        _print_costliest([each for each in folded_records(stored) if each["status"] == OK])
        _print_building([row for row in rows if row["cache"]])
    if database := run.manifest.settings.tuning_db:
        tuned = sum(bool(row["tuned"]) and row["status"] != UNSUPPORTED for row in rows)
        say(f"{tuned:,} of {counted(len(rows), 'row')} ran a winner from {database}\n")
    if unsteady := sum((row["spread"] or 0) > _UNSTEADY_SPREAD or row["steady"] is False for row in rows):
        say(
            f"Unsteady, with times that drift or a spread over {_UNSTEADY_SPREAD:.0%}: {counted(unsteady, 'row')}. "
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


def _print_costliest(results: list[Row]) -> None:
    if not results:
        return
    variants = variant_columns(results)
    times = {
        (each["command"], each["count"], tuple(each[name] for name in variants)): each["median_us"]
        for each in results
    }
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for (_, count, variant), time in times.items():
        totals[variant] += count * time
    costliest = sorted(times.items(), key=lambda item: -item[0][1] * item[1])[:_COSTLIEST]
    say("Costliest cases (count x median)", bold=True)
    rows = []
    for (command, count, variant), time in costliest:
        share = f"{count * time / (totals[variant] or 1):.0%}"
        rows.append((duration(count * time), share, count, duration(time), *variant, short_command(command)))
    figures = ("total", "share", "count", "median")
    print_table((*figures, *variants, "command"), rows, right=figures)
    say()


def _print_building(rows: list[Row]) -> None:
    if rows:
        hits, seconds = sum(row["cache"] == "hit" for row in rows), sum(row["build_s"] or 0 for row in rows)
        say(f"Building took {duration(1e6 * seconds)}; cache: {hits:,} hit, {len(rows) - hits:,} miss\n")


def _print_doubts(rows: list[Row]) -> None:
    for row in rows[:_MOST_FAILURES]:
        say(
            f"{row['file']}:{row['line']}: {row['backend']}/{row['implementation']}: {row['message']}",
            fg="yellow",
        )
    if rows:
        say()


def _print_unsupported(rows: list[Row]) -> None:
    reasons = Counter(first_line(row["message"]) for row in rows)
    for reason, times in reasons.most_common(_MOST_REASONS):
        say(f"unsupported, {counted(times, 'row')}: {reason}")
    if len(reasons) > _MOST_REASONS:
        say(f"unsupported for {len(reasons) - _MOST_REASONS} more reasons; see --status unsupported")
    if reasons:
        say()


def print_failures(run: StoredRun, failures: Sequence[Row]) -> None:
    for row in failures:
        cause = first_line(row["message"])
        say(f"{row['file']}:{row['line']}: {row['status']}: {cause}", fg="red")
        say(f"  {reproducer(row, run.manifest)}")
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


def print_location(run: StoredRun) -> None:
    for device in run.manifest.taken_out:
        say(f"Taken out: {device.slot}: {device.reason}")
    say(f"Results: {run.location}")
