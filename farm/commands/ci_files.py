"""The files for CI that a night and `farm ab` leave."""

import os

from farm.core.verdicts import Comparison
from farm.report.junit import junit
from farm.report.markdown import summary
from farm.report.page import page
from farm.store.location import Location, explained, open_location
from farm.store.runs.reading import StoredRun

JUNIT, SUMMARY, REPORT = "junit.xml", "summary.md", "report.html"


def write_outputs(run: StoredRun, comparison: Comparison, copies: list[Location]) -> None:
    """The run's own report goes last, since it marks a night as over."""
    files = {
        JUNIT: junit(run, comparison),
        SUMMARY: summary(run, comparison).encode(errors="backslashreplace"),
        REPORT: page(run, None, comparison.min_effect),
    }
    for folder in [*copies, run.location]:
        for name, data in files.items():
            with explained("write", folder / name):
                (folder / name).write(data)


def cleared_folders(output: str | os.PathLike[str] | None) -> list[Location]:
    """Proves that `output` can be written, and removes an earlier run's files, which could be mistaken for new."""
    if output is None:
        return []
    folder = open_location(output)
    for name in (JUNIT, SUMMARY, REPORT):
        with explained("write", folder / name):
            (folder / name).write(b"")
            (folder / name).delete()
    return [folder]
