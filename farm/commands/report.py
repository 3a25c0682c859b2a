"""`farm.write_report` writes a stored run as one HTML page."""

from __future__ import annotations

import os

from farm.commands.common import Path, Run, open_run
from farm.core.arguments import type_checked
from farm.core.errors import FarmError
from farm.core.settings import Settings

_REPORT_MARK = b'<meta name="generator" content="farm'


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
    from farm.store.location import explained, open_location

    destination = open_location(os.fspath(file))
    with explained("write", destination):
        if destination.is_folder() or ((start := destination.start()).strip() and _REPORT_MARK not in start):
            raise FarmError(f"{destination} exists and is not a report; choose another name")
    html = page(open_run(run, results), None if base is None else open_run(base, results), min_effect)
    with explained("write", destination):
        destination.write(html)
