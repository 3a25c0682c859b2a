"""`farm.write_report` writes a stored run as one HTML page."""

from __future__ import annotations

import os

from farm.commands.common import Path, Run, open_run
from farm.core.arguments import type_checked
from farm.core.settings import Settings


@type_checked
def write_report(
    run: Run | Path,
    file: Path,
    *,
    base: Run | Path | None = None,
    min_effect: float = Settings.min_effect,
    results: Path = "results",
) -> None:
    """Writes the report of a run, finished or not, to a path or URI.

    A run is given by its folder, its URI or its name under `results`. With `base`, the page shows what changed
    since that run; a night shows the gate's verdicts without it.
    """
    from farm.report.page import page
    from farm.store.location import open_location
    from farm.store.own_files import HTML_REPORT, check_replaceable, write_own_file

    destination = open_location(os.fspath(file))
    check_replaceable(destination, HTML_REPORT)
    html = page(open_run(run, results), None if base is None else open_run(base, results), min_effect)
    write_own_file(destination, HTML_REPORT, html)
