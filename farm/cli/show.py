"""Defines `farm show`."""

from typing import Annotated, Any

import typer

from farm.cli.options import Format, FormatOption, RunArgument, settings_from, with_settings
from farm.cli.terminal import print_records, print_table, say
from farm.commands.common import open_run
from farm.core.errors import FarmError
from farm.core.formatting import duration, three_digits
from farm.core.rows import Row
from farm.core.trials import INTERPRETER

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
    scores: Annotated[
        bool, typer.Option("--fast-p", help="Print only fast_p, which scores the answers of the whole run.")
    ] = False,
    **flags: Any,
) -> None:
    """Print a run, finished or not."""
    import pyarrow.compute as pc

    from farm.analysis.fast_p import JUDGE, fast_p_of
    from farm.analysis.results import as_frame, fold
    from farm.analysis.side_by_side import compares_kernels
    from farm.cli.answers import print_answers, print_fast_p, show_fast_p
    from farm.cli.side_by_side import print_side_by_side
    from farm.cli.summary import print_counts, print_failures
    from farm.cli.tuning_report import print_tuning_report
    from farm.store.runs.query import filter_rows, sort_rows

    stored = open_run(run, settings_from(flags).results)
    wanted = {"status": status, "op": op, "direction": direction, "dtype": dtype, "backend": backend}
    narrowed = any(wanted.values()) or match or sort or descending or limit is not None
    if scores:
        if narrowed or trials:
            raise FarmError("--fast-p scores the whole run, so it takes no filter, --sort or --limit")
        show_fast_p(stored, form)
        return
    if stored.is_tuning and form is Format.TABLE and not (narrowed or trials):
        print_tuning_report(stored)
        return
    everything = stored.rows()
    rows = sort_rows(filter_rows(everything, wanted, match or ()), sort, descending=descending)[:limit]
    if form is not Format.TABLE:
        print_rows(rows, form)
        return
    rows = rows.drop_columns("samples_us")
    records = rows.to_pylist()
    _print_as_table(records)
    results = fold(as_frame(rows)).table
    print_answers(stored, results)
    if not (stored.is_tuning or stored.is_paired or stored.manifest.plan == JUDGE) and compares_kernels(
        results
    ):
        # A filter may leave out the repeat that failed, or the case that shows a kernel to be wrong.
        table = as_frame(
            everything.filter(pc.field("backend").isin(rows["backend"])).drop_columns("samples_us")
        )
        print_side_by_side(table, fold(table), stored.manifest.settings, set(results["key"]))
    print_failures(stored, results, most_causes=len(results))
    for rejection in stored.manifest.rejected:
        say(str(rejection), err=True)
    print_fast_p(fast_p_of(stored))
    print_counts(stored, everything["status"].to_pylist())


def print_rows(rows: Any, form: Format) -> None:
    """Prints a table of stored rows as JSON Lines or CSV."""
    print_records(
        rows.column_names, (row for batch in rows.to_batches(1000) for row in batch.to_pylist()), form
    )


def _print_as_table(records: list[Row]) -> None:
    from farm.analysis.case_identity import variant_columns
    from farm.analysis.kernel_names import list_kernels
    from farm.analysis.labels import labels

    def giga(rate: float | None) -> str:
        return three_digits(None if rate is None else rate / 1e9)

    variants = variant_columns(records)
    if any(row["repeat"] for row in records):
        variants.append("repeat")
    if any(row["stage"] for row in records):
        variants += ["stage", "role", "config"]
    if len({row["timer"] for row in records} - {None, INTERPRETER}) > 1:
        variants.append("timer")
    names = labels(records)
    cells = (
        (
            *(row["status"], row["count"]),
            "interpreted" if row["timer"] == INTERPRETER else duration(row["median_us"]),
            "-" if row["spread"] is None else f"{row['spread']:.1%}",
            *(giga(row["flops_per_s"]), giga(row["bytes_per_s"])),
            *("-" if row.get(name) is None else row.get(name) for name in variants),
            names[row["key"]],
        )
        for row in records
    )

    def note(row: Row) -> str:
        kernels = "" if row["kernels"] is None else f"kernels: {list_kernels(row['kernels']) or 'none'}"
        return "; ".join(filter(None, (kernels, row["guessed"] and f"guessed: {row['guessed']}")))

    print_table(("status", *_TIMES, *variants, "case"), cells, right=_TIMES, notes=list(map(note, records)))
    say()
