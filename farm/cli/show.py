"""`farm show`"""

from typing import Annotated, Any

import typer

from farm.cli.options import Format, FormatOption, RunArgument, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.status import FAILURES
from farm.wording import duration, short_command, three_digits

_TIMES = ("count", "median", "spread", "GFLOP/s", "GB/s")


def _filter(help_text: str, metavar: str = "NAME") -> Any:
    return typer.Option(metavar=metavar, help=f"{help_text} Repeatable.")


@with_settings("results")
def show(
    run: RunArgument,
    form: FormatOption = Format.TABLE,
    status: Annotated[list[str] | None, _filter("Only this status; failed means any failure.")] = None,
    op: Annotated[list[str] | None, _filter("Only this op.")] = None,
    direction: Annotated[list[str] | None, _filter("Only this direction.")] = None,
    dtype: Annotated[list[str] | None, _filter("Only this dtype, such as float16.")] = None,
    backend: Annotated[list[str] | None, _filter("Only this backend.")] = None,
    match: Annotated[
        list[str] | None, _filter("Only rows whose command, key, file, kind or message has this.", "TEXT")
    ] = None,
    sort: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Sort by a column, or by total (count x median).")
    ] = None,
    descending: Annotated[bool, typer.Option("--descending", help="Sort the largest first.")] = False,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Print at most this many rows.")
    ] = None,
    trials: Annotated[
        bool, typer.Option("--trials", help="Print a tuning run's rows, as any filter does, not its gains.")
    ] = False,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Print a run, finished or not."""
    from farm.cli.side_by_side import compares_backends, print_side_by_side
    from farm.cli.summary import print_counts, print_failures
    from farm.cli.tuning_report import print_tuning_report
    from farm.config import resolve
    from farm.store.query import filtered, ordered
    from farm.store.reading import find_run
    from farm.tune.outcomes import is_tuning_run

    stored = find_run(run, resolve(config, flags).results)
    wanted = {"status": status, "op": op, "direction": direction, "dtype": dtype, "backend": backend}
    narrowed = any(wanted.values()) or match or sort or descending or limit is not None
    if is_tuning_run(stored) and form is Format.TABLE and not (narrowed or trials):
        print_tuning_report(stored)
        return
    everything = stored.rows()
    rows = ordered(filtered(everything, wanted, match or ()), sort, descending=descending)[:limit]
    if form is not Format.TABLE:
        print_rows(rows, form)
        return
    records = rows.drop_columns("samples_us").to_pylist()
    _print_as_table(records)
    if not is_tuning_run(stored) and compares_backends(records):
        print_side_by_side(records, stored.manifest["settings"]["backend"])
    print_failures(stored, [row for row in records if row["status"] in FAILURES])
    for rejection in stored.manifest["rejected"]:
        say(f"{rejection['file']}:{rejection['line']}: {rejection['cause']}", err=True)
    print_counts(stored, everything["status"].to_pylist())


def print_rows(rows: Any, form: Format) -> None:
    print_records(
        rows.column_names, (row for batch in rows.to_batches(1000) for row in batch.to_pylist()), form
    )


def _print_as_table(records: list[dict[str, Any]]) -> None:
    from farm.cli.summary import variant_columns

    def giga(rate: float | None) -> str:
        return three_digits(None if rate is None else rate / 1e9)

    variants = variant_columns(records) + ["repeat"] * any(row["repeat"] for row in records)
    if any(row["stage"] for row in records):
        variants += ["stage", "role", "config"]
    cells = (
        (
            *(
                row["status"],
                row["op"],
                row["direction"],
                row["dtype"],
                row["count"],
                duration(row["median_us"]),
            ),
            "-" if row["spread"] is None else f"{row['spread']:.1%}",
            *(giga(row["flops_per_s"]), giga(row["bytes_per_s"])),
            *("-" if row[name] is None else row[name] for name in variants),
            short_command(row["command"]),
        )
        for row in records
    )
    print_table(("status", "op", "direction", "dtype", *_TIMES, *variants, "command"), cells, right=_TIMES)
    say()
