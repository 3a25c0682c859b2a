"""`farm.parse` lists the cases of an input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from farm.commands.common import Files, Path, load_workload
from farm.core.arguments import type_checked
from farm.core.config import resolve

if TYPE_CHECKING:
    from farm.inputs.workload import Workload


@type_checked
def parse(files: Files = (), *, config: Path | None = None, **settings: Any) -> Workload:
    """Returns the distinct cases in command lists, with the lines that were rejected. Nothing runs."""
    with load_workload(files, resolve(config, settings)) as (workload, _):
        return workload
