"""`farm.load` reads the rows of a stored run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from farm.commands.common import Path, Run, open_run
from farm.core.arguments import type_checked

if TYPE_CHECKING:
    import pandas


@type_checked
def load(run: Run | Path, *, results: Path = "results") -> pandas.DataFrame:
    """Returns the rows of a run, finished or not, given by its folder, its URI or its name under `results`."""
    return open_run(run, results).rows().to_pandas()
