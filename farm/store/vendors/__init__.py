"""The vendors' own tuning files. A **solution** is what their search found for one case: file names and texts."""

import json
from collections.abc import Mapping

Solution = Mapping[str, str]


def solution_text(solution: Solution | None) -> str | None:
    """Returns a solution as JSON, as the column `solution` stores it."""
    return json.dumps(solution, sort_keys=True) if solution else None
