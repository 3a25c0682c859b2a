"""The record of the user's files that a kernel loaded. Evidence about a kernel holds only for that content."""

import hashlib
import json
import os
from pathlib import Path

from farm.core.rows import Row

LoadedFiles = dict[str, str]
"""This has the digest of each file, by its absolute path. An installed package is one item, its folder."""

_DIGEST_LENGTH = 16
_PACKAGE_CODE = (".py", ".so")


def digest_of(path: str | Path) -> str | None:
    """Returns a digest of a file, or of the code in a package's folder. It returns None if that cannot be read."""
    path = Path(path)
    try:
        if path.is_dir():
            code = sorted(file for file in path.rglob("*") if file.name.endswith(_PACKAGE_CODE))
            return digest_of_text(repr([(str(file.relative_to(path)), digest_of(file)) for file in code]))
        if not path.is_file():  # Reading a pipe or a device could block, and would take the kernel's data.
            return None
        if path.suffix == ".py":
            return digest_of_text(path.read_text(encoding="utf-8-sig", errors="surrogateescape"))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]
    except (OSError, ValueError):
        return None


def digest_of_text(text: str) -> str:
    """Returns the digest that a Python file with this text has, whatever its line endings are."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:_DIGEST_LENGTH]


def files_of(row: Row) -> LoadedFiles:
    """Returns the files that the row's kernel loaded."""
    return json.loads(row.get("loaded_files") or "{}")


def as_column(files: LoadedFiles) -> str | None:
    """Returns the value of the column `loaded_files`."""
    return json.dumps(files, sort_keys=True) if files else None


def changed_files(files: LoadedFiles) -> list[str]:
    """Returns the paths that exist on this machine with other content than the record has."""
    return sorted(
        path for path, digest in files.items() if os.path.exists(path) and digest_of(path) != digest
    )
