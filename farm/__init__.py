"""A distributed benchmarking and tuning farm for tensor ops. docs/python.md describes this API."""

from farm.api import Run, Tuning, autotune, export, load, load_kernel, parse, run
from farm.applying.applied import Applied, apply
from farm.capturing.model import capture
from farm.capturing.result import Capture
from farm.errors import FarmError
from farm.progress import Progress
from farm.regress.api import Night, accept, compare, nightly
from farm.regress.verdicts import CaseVerdict, Comparison
from farm.report import write_report
from farm.version import __version__

__all__ = [
    "Applied",
    "Capture",
    "CaseVerdict",
    "Comparison",
    "FarmError",
    "Night",
    "Progress",
    "Run",
    "Tuning",
    "__version__",
    "accept",
    "apply",
    "autotune",
    "capture",
    "compare",
    "export",
    "load",
    "load_kernel",
    "nightly",
    "parse",
    "run",
    "write_report",
]
