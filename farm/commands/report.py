"""`farm.write_report` and `farm.export`, which write files from stored runs."""

from __future__ import annotations

import os
from collections.abc import Sequence

from farm.commands.common import Path, Run, opened
from farm.core.arguments import type_checked
from farm.core.errors import FarmError
from farm.core.settings import Settings

_OWN_PAGE = b'<meta name="generator" content="farm'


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
        if destination.is_folder() or ((start := destination.start()).strip() and _OWN_PAGE not in start):
            raise FarmError(f"{destination} exists and is not a report; choose another name")
    html = page(opened(run, results), None if base is None else opened(base, results), min_effect)
    with explained("write", destination):
        destination.write(html)


@type_checked
def export(
    runs: Run | Path | Sequence[Run | Path],
    output: Path,
    *,
    format: str | None = None,
    target: str | None = None,
    plugin: Sequence[Path] = (),
    results: Path = "results",
    replace: bool = False,
) -> None:
    """Merges tuning runs and earlier databases into one, in the format that `output`'s extension names.

    A file is written over only if that loses nothing, or with `replace`.
    """
    from farm.commands.export_sources import write_export

    listed = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    sources = [each.location if isinstance(each, Run) else os.fspath(each) for each in listed]
    plugins = [os.fspath(each) for each in plugin]
    write_export(sources, os.fspath(output), format, os.fspath(results), target, plugins, replace=replace)
