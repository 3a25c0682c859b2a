"""This module writes the files for CI that a night and `farm ab` leave."""

import os

from farm.core.verdicts import Comparison
from farm.report.junit import junit
from farm.report.markdown import summary
from farm.report.page import page
from farm.store.location import Location, explained, open_location
from farm.store.runs.reading import StoredRun

JUNIT, SUMMARY, REPORT = "junit.xml", "summary.md", "report.html"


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
            with explained("write", folder / name):
                (folder / name).write(data)


def clear_output_folders(output: str | os.PathLike[str] | None) -> list[Location]:
    """Returns the folders that get copies of the files, after proving that they can be written.

    An earlier run's files are removed, since they could be mistaken for new ones.
    """
    if output is None:
        return []
    folder = open_location(output)
    for name in (JUNIT, SUMMARY, REPORT):
        with explained("write", folder / name):
            (folder / name).write(b"")
            (folder / name).delete()
    return [folder]
