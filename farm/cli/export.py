"""`farm export`"""

from collections import defaultdict
from typing import Annotated, Any

import typer

from farm.cli.options import with_settings
from farm.cli.terminal import print_table, say
from farm.wording import duration

_FIGURES = ("threads", "cases", "tuned", "stale", "default", "winners")


@with_settings("results", "plugin")
def export(
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Tuning runs, and earlier databases to merge in.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")],
    form: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="json|csv|parquet|iree-spec", help="By default, the file's extension."
        ),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="ARCH", help="Only this target's entries.")] = None,
    *,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Write the winners of tuning runs as a tuning database."""
    from farm.config import resolve
    from farm.database import exporting

    settings = resolve(config, flags)
    entries = exporting.export(
        sources, output, form, settings.results, target=target, plugins=settings.plugin
    )
    by_place = defaultdict(list)
    for entry in entries:
        by_place[entry.place].append(entry)
    print_table(
        ("target", "device", *_FIGURES),
        [(*place, *_totals(each)) for place, each in by_place.items()],
        right=_FIGURES,
    )
    say(f"\nTimes are for one pass over the cases. Wrote {output}")


def _totals(entries: list[Any]) -> tuple[Any, ...]:
    compared = [entry for entry in entries if entry.default_us is not None]
    return (
        len(entries),
        sum(entry.beats_default for entry in entries),
        sum(bool(entry.stale) for entry in entries),
        duration(sum(entry.count * entry.default_us for entry in compared) if compared else None),
        duration(sum(entry.count * entry.tuned_us for entry in compared) if compared else None),
    )
