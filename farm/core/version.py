"""Which farm this is."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.3.0"

TIMING_METHOD = 3
"""This numbers farm's own way of timing. Times are ranked only if they have the same method.

Raise it with any change to the sampling, the timers, the control or the checks between samples that can move a time.
"""

SOURCE_ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def build() -> str:
    """Returns the version with a digest of the source. Two installs from git can differ and share a version."""
    digest = hashlib.sha256()
    for package in ("farm", "registry"):
        for path in sorted((SOURCE_ROOT / package).rglob("*.py")):
            digest.update(path.relative_to(SOURCE_ROOT).as_posix().encode() + path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:10]}"


def timing_method_of(version: str) -> int:
    """Returns the timing method of a farm that did not yet store it."""
    return 1 if version.startswith("0.1.") else 2
