"""This module writes the files for CI that a night and `farm ab` leave."""

import os

from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.core.verdicts import Comparison
from farm.report.junit import junit
from farm.report.markdown import summary
from farm.report.page import page
from farm.store import own_files
from farm.store.location import Location, explained, open_location
from farm.store.runs.reading import MANIFEST, RESULTS, StoredRun

JUNIT, SUMMARY, REPORT = "junit.xml", "summary.md", "report.html"
_KINDS = {JUNIT: own_files.JUNIT_FILE, SUMMARY: own_files.MARKDOWN_SUMMARY, REPORT: own_files.HTML_REPORT}


def write_ci_files(run: StoredRun, comparison: Comparison, copies: list[Location]) -> None:
    """Writes the files into the run's folder, and into each folder of `copies`.

    The run's own report is written last, since it marks a night as finished.
    """
    files = {
        JUNIT: junit(run, comparison),
        SUMMARY: summary(run, comparison).encode(errors="backslashreplace"),
        REPORT: page(run, None, comparison.min_effect),
    }
    for folder in [*copies, run.location]:
        for name, data in files.items():
            own_files.write_own_file(folder / name, _KINDS[name], data)


def clear_output_folders(output: str | os.PathLike[str] | None, settings: Settings) -> list[Location]:
    """Returns the folders that get copies of the files, after proving that they can be written.

    An earlier run's files are removed, since they could be mistaken for new ones. If the user has made or edited
    one of the files, this raises `FarmError` and removes nothing.
    """
    if output is None:
        return []
    folder = open_location(output)
    with explained("write", folder):
        if (folder / MANIFEST).exists() and (folder / RESULTS).exists():
            if settings.resume and settings.name in (None, folder.name):
                return [folder]
            raise FarmError(f"{folder} is the folder of a run; give -o another folder")
    for name, kind in _KINDS.items():
        own_files.check_replaceable(folder / name, kind, "give -o another folder")
    for name, kind in _KINDS.items():
        own_files.delete_own_file(folder / name, kind)
        with explained("write", folder / name):
            (folder / name).write(b"")
        own_files.delete_own_file(folder / name, kind)
    return [folder]
