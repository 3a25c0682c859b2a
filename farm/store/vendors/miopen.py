"""MIOpen's user databases: which solver is fastest for a problem (find), and with which parameters (perf)."""

import re
from pathlib import Path

from farm.core.errors import FarmError
from farm.store.vendors import Solution

# Such as gfx942130.HIP.3_3_0_a85ca8a54-dirty.ufdb.txt. Compiled kernels and SQLite files cannot be merged.
_FILE_NAME = re.compile(r"\w+\.(?:HIP|OpenCL)\.(?P<build>[\w.+-]+)\.(?:ufdb|udb)\.txt")

Records = dict[str, dict[str, str]]
"""This maps the key of each MIOpen problem to the values of each solver."""


def build_of(name: str) -> str:
    """Returns the MIOpen build in a database's file name. MIOpen reads only the files of its own build."""
    if not (named := _FILE_NAME.fullmatch(name)):
        raise FarmError(f"{name[:100]!r} is not the name of one of MIOpen's user databases")
    return named["build"]


def is_find_database(name: str) -> bool:
    """Says whether a file is a find database, as opposed to a perf database."""
    return name.endswith(".ufdb.txt")


def databases_in(folder: Path) -> Solution:
    """Returns the text of each user database in the folder, by file name."""
    files = sorted(folder.glob("*.txt"))
    return {
        file.name: file.read_text("utf-8-sig", "replace") for file in files if _FILE_NAME.fullmatch(file.name)
    }


def write_databases(solution: Solution, folder: Path) -> None:
    """Writes the files of a solution into the folder. It refuses a name that is not that of a user database."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in solution.items():
        build_of(name)
        (folder / name).write_text(text, "utf-8")


def parse(text: str, source: str) -> Records:
    """Parses a user database. The first line for a key wins."""
    records: Records = {}
    for number, line in enumerate(text.splitlines(), 1):
        key, _, solvers = line.strip().partition("=")
        pairs = [solver.split(":", 1) for solver in solvers.split(";")]
        if key and all(len(pair) == 2 for pair in pairs):
            records.setdefault(key, dict(pairs))
        elif line.strip():
            raise FarmError(f"{source}:{number}: expected KEY=SOLVER:VALUES;SOLVER:VALUES...")
    return records


def records_text(records: Records) -> str:
    """Formats records as the text of a user database, sorted by key."""
    return "".join(
        f"{key}={';'.join(map(':'.join, solvers.items()))}\n" for key, solvers in sorted(records.items())
    )
