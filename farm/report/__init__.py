"""A run as one HTML page that works offline. Imports neither torch nor Ray."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from farm.api import Path, Run
from farm.errors import FarmError
from farm.settings import Settings

if TYPE_CHECKING:
    from farm.store.reading import StoredRun

__all__ = ["write_report"]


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
    html = page(_opened(run, results), None if base is None else _opened(base, results), min_effect)
    with explained("write", destination):
        destination.write(html)


def _opened(run: Run | StoredRun | Path, results: Path) -> StoredRun:
    from farm.store.reading import StoredRun, find_run

    if isinstance(run, StoredRun):
        return run
    return find_run(run.location if isinstance(run, Run) else run, results)
