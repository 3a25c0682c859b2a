"""Which farm this is."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.2.0"

SOURCE_ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def build() -> str:
    """Returns the version with a digest of the source. Two installs from git can differ and share a version."""
    digest = hashlib.sha256()
    for package in ("farm", "registry"):
        for path in sorted((SOURCE_ROOT / package).rglob("*.py")):
            digest.update(path.relative_to(SOURCE_ROOT).as_posix().encode() + path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:10]}"
