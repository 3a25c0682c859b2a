"""`farm.write_report` and `farm.export`, which write files from stored runs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from farm.commands.common import Path, Run, opened
from farm.core.errors import FarmError
from farm.core.settings import Settings

if TYPE_CHECKING:
    from farm.store.runs.reading import StoredRun


def write_report(
    run: Run | StoredRun | Path,
    file: Path,
    *,
    base: Run | StoredRun | Path | None = None,
    min_effect: float = Settings.min_effect,
    results: Path = "results",
) -> None:
    """Writes the report of a run, finished or not, to a path or URI.

    A run is given by its folder, its URI or its name under `results`. With `base`, the page shows what changed
    since that run; a night shows the gate's verdicts without it.
    """
    from farm.report.page import page
    from farm.store.location import explained, open_location

    destination = open_location(os.fspath(file))
    with explained("write", destination):
        if not destination.name.lower().endswith((".html", ".htm")) and destination.exists():
            raise FarmError(f"{destination} exists and is not a report; give a name that ends in .html")
    html = page(opened(run, results), None if base is None else opened(base, results), min_effect)
    with explained("write", destination):
        destination.write(html)


def export(
    runs: Run | Path | Sequence[Run | Path],
    output: Path,
    *,
    format: str | None = None,
    target: str | None = None,
    plugin: Sequence[Path] = (),
    results: Path = "results",
) -> None:
    """Merges tuning runs and earlier databases into one, in the format that `output`'s extension names."""
    from farm.commands.export.sources import write_export

    listed = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    sources = [each.location if isinstance(each, Run) else os.fspath(each) for each in listed]
    plugins = [os.fspath(each) for each in plugin]
    write_export(sources, os.fspath(output), format, os.fspath(results), target, plugins)
