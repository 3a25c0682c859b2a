"""The files that a night leaves for people and for CI."""

from farm.regress.junit import junit
from farm.regress.markdown import summary
from farm.regress.verdicts import Comparison
from farm.report.page import page
from farm.store.location import Location, explained
from farm.store.reading import StoredRun

JUNIT, SUMMARY, REPORT = "junit.xml", "summary.md", "report.html"


def write_outputs(run: StoredRun, comparison: Comparison, folders: list[Location]) -> None:
    files = {
        JUNIT: junit(run, comparison),
        SUMMARY: summary(run, comparison).encode(errors="backslashreplace"),
        REPORT: page(run, None, comparison.min_effect),
    }
    for folder in folders:
        for name, data in files.items():
            with explained("write", folder / name):
                (folder / name).write(data)


def clear_outputs(folder: Location) -> None:
    """Proves that the folder can be written, and keeps an earlier night's files from passing for this one's."""
    for name in (JUNIT, SUMMARY, REPORT):
        with explained("write", folder / name):
            (folder / name).write(b"")
            (folder / name).delete()
