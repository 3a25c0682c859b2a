"""Finds the cases that a user names by key or by command. `BACKEND:` in front of a name selects one backend."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.inputs.reader import read_workload

_BACKEND = re.compile(r"\s*([\w-]+):(?!:)")
_KEY = re.compile(r"[0-9a-f]{16}")


class NamedCases:
    """A NamedCases holds the keys and backends that a user's names stand for."""

    def __init__(self, names: Sequence[str], settings: Settings) -> None:
        """A command is read as a line of the workload is, and stands for each of its directions."""
        self._pairs: dict[str, set[tuple[str, str | None]]] = {}
        for name in names:
            prefix = _BACKEND.match(name)
            case = name[prefix.end() if prefix else 0 :].strip()
            keys = [case.lower()] if _KEY.fullmatch(case.lower()) else _keys_of(case, settings)
            self._pairs[name] = {(key, prefix[1] if prefix else None) for key in keys}

    def among(self, cases: pd.DataFrame) -> np.ndarray:
        """Marks the rows of `cases` that are named."""
        named = set().union(*self._pairs.values())
        pairs = zip(cases["key"].tolist(), cases["backend"].tolist(), strict=True)
        return np.array([pair in named or (pair[0], None) in named for pair in pairs], bool)

    def absent_from(self, cases: pd.DataFrame) -> list[str]:
        """Returns the names that match no row of `cases`."""
        keys = cases["key"].tolist()
        present = {*zip(keys, cases["backend"].tolist(), strict=True), *((key, None) for key in keys)}
        return [name for name, pairs in self._pairs.items() if not pairs & present]


def _keys_of(command: str, settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "case"
        file.write_text(command, "utf-8", errors="replace")
        workload = read_workload([file], dialect=settings.dialect, max_batch=settings.max_batch)
    if workload.rejected or not workload.cases:
        cause = f": {workload.rejected[0].cause}" if workload.rejected else ""
        raise FarmError(f"{command[:200]!r} is neither a case's key nor a command{cause}")
    return [case.key for case in workload.cases]
