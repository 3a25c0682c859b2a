"""A distributed benchmarking and tuning farm for tensor ops. docs/python.md describes this API."""

from farm.api import Run, load, parse, run
from farm.errors import FarmError
from farm.progress import Progress
from farm.version import __version__

__all__ = ["FarmError", "Progress", "Run", "__version__", "load", "parse", "run"]
