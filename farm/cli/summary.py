"""What a run comes to: where the time goes, what failed, and the counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from farm.cli.side_by_side import compares_backends, print_side_by_side
from farm.cli.terminal import print_table, say
from farm.reproducing import reproducer
from farm.status import FAILURES, OK, STATUSES, UNSUPPORTED
from farm.store.reading import StoredRun
from farm.wording import counted, duration, short_command

_COSTLIEST = 10
_MOST_FAILURES = 50
_MOST_REASONS = 5
_UNSTEADY_SPREAD = 0.25
_COLUMNS = (
    "key",
    "command",
    "count",
    "file",
    "line",
    "target",
    "kind",
    "backend",
    "implementation",
    "status",
)

Row = dict[str, Any]


def print_summary(run: StoredRun, *, err: bool = False) -> None:
    rows = run.rows(
        [*_COLUMNS, "message", "median_us", "spread", "steady", "tuned", "cache", "build_s"]
    ).to_pylist()
    if compares_backends(rows):
        print_side_by_side(rows, run.manifest["settings"]["backend"], err=err)
    else:
        _print_costliest([row for row in rows if row["status"] == OK], err)
        _print_building([row for row in rows if row["cache"]], err)
    if database := run.manifest["settings"].get("tuning_db"):
        tuned = sum(bool(row["tuned"]) and row["status"] != UNSUPPORTED for row in rows)
        say(f"{tuned:,} of {counted(len(rows), 'row')} ran a winner from {database}\n", err=err)
    if unsteady := sum((row["spread"] or 0) > _UNSTEADY_SPREAD or row["steady"] is False for row in rows):
        say(
            f"Unsteady, with times that drift or a spread over {_UNSTEADY_SPREAD:.0%}: {counted(unsteady, 'row')}. "
            "Other work on the machine, or a throttled GPU, is the usual cause.\n",
            err=err,
            fg="yellow",
        )
    _print_unsupported([row for row in rows if row["status"] == UNSUPPORTED], err)
    failures = [row for row in rows if row["status"] in FAILURES]
    print_failures(run, failures[:_MOST_FAILURES], err=err)
    if len(failures) > _MOST_FAILURES:
        say(
            f"{len(failures) - _MOST_FAILURES:,} more failed; see farm show {run.location} --status failed\n",
            err=err,
        )
    print_counts(run, [row["status"] for row in rows], err=err)


def variant_columns(rows: Sequence[Row]) -> list[str]:
    """The columns that tell two rows of one case apart."""
    variants = {(row["key"], row["kind"], row["backend"], row["implementation"]) for row in rows}
    named = {(key, kind, backend) for key, kind, backend, name in variants if name}
    columns = [name for name in ("kind", "backend") if len({row[name] for row in rows}) > 1]
    return columns + ["implementation"] * (len(named) < sum(bool(variant[3]) for variant in variants))


def _print_costliest(rows: list[Row], err: bool) -> None:
    if not rows:
        return
    variants = variant_columns(rows)
    repeats = defaultdict(list)
    for row in rows:
        repeats[row["command"], row["count"], tuple(row[name] for name in variants)].append(row["median_us"])
    times = {case: median(each) for case, each in repeats.items()}
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for (_, count, variant), time in times.items():
        totals[variant] += count * time
    costliest = sorted(times.items(), key=lambda item: -item[0][1] * item[1])[:_COSTLIEST]
    say("Costliest cases (count x median)", err=err, bold=True)
    print_table(
        ("total", "share", "count", "median", *variants, "command"),
        [
            (
                duration(n * time),
                f"{n * time / (totals[kind] or 1):.0%}",
                n,
                duration(time),
                *kind,
                short_command(line),
            )
            for (line, n, kind), time in costliest
        ],
        right=("total", "share", "count", "median"),
        err=err,
    )
    say(err=err)


def _print_building(rows: list[Row], err: bool) -> None:
    if rows:
        hits, seconds = sum(row["cache"] == "hit" for row in rows), sum(row["build_s"] or 0 for row in rows)
        say(
            f"Building took {duration(1e6 * seconds)}; cache: {hits:,} hit, {len(rows) - hits:,} miss\n",
            err=err,
        )


def _print_unsupported(rows: list[Row], err: bool) -> None:
    reasons = Counter(row["message"].partition("\n")[0] for row in rows)
    for reason, times in reasons.most_common(_MOST_REASONS):
        say(f"unsupported, {counted(times, 'row')}: {reason}", err=err)
    if len(reasons) > _MOST_REASONS:
        say(f"unsupported for {len(reasons) - _MOST_REASONS} more reasons; see --status unsupported", err=err)
    if reasons:
        say(err=err)


def print_failures(run: StoredRun, failures: Sequence[Row], *, err: bool = False) -> None:
    for row in failures:
        cause = row["message"].partition("\n")[0]
        say(f"{row['file']}:{row['line']}: {row['status']}: {cause}", err=err, fg="red")
        say(f"  {reproducer(row, run.manifest)}", err=err)
    if failures:
        say(err=err)


def print_counts(run: StoredRun, statuses: Sequence[str], *, err: bool = False) -> None:
    counts = Counter(statuses)
    parts = [f"{counts[status]:,} {status}" for status in STATUSES if counts[status]] or ["no rows"]
    if run.rejected_lines:
        parts.append(f"{counted(run.rejected_lines, 'line')} rejected")
    if (state := run.state) != "finished":
        parts.append(f"{state} at {len(statuses):,} of {run.manifest['planned']:,}")
    all_well = not run.rejected_lines and not any(counts[status] for status in FAILURES)
    say(", ".join(parts), err=err, bold=True, fg="green" if all_well else "red")
    for record in run.manifest.get("taken_out", ()):
        say(f"Taken out: {record['slot']}: {record['reason']}", err=err)
    say(f"Results: {run.location}", err=err)
