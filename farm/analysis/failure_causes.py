"""Groups the results that did not pass by cause, for the terminal and the report. One bug often fails many cases."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from farm.analysis.results import records
from farm.core.command_line import reproducer
from farm.core.formatting import first_line
from farm.core.manifest import Manifest

_MOST_CAUSES = 20
_MOST_EXAMPLES = 5
_NUMBER = re.compile(r"\b(0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?)")


@dataclass(frozen=True)
class Cause:
    """A Cause stands for the results of one backend and status whose messages differ only in their numbers."""

    status: str
    backend: str
    headline: str
    results: int
    examples: list[dict[str, Any]]
    """The smallest cases come first, as they are the easiest to debug. Each has a `reproducer`."""
    implementations: list[str]


@dataclass(frozen=True)
class Causes:
    """A Causes counts all the results and their distinct causes, and describes the commonest causes."""

    results: int
    distinct: int
    commonest: list[Cause]


def causes_of(table: pd.DataFrame, manifest: Manifest, most_causes: int = _MOST_CAUSES) -> Causes:
    """Returns the causes of the given folded results."""
    likeness = [_NUMBER.sub("#", first_line(message)) for message in table["message"].fillna("")]
    ordered = table.assign(likeness=likeness).sort_values("bytes", kind="stable")
    grouped = ordered.groupby(["status", "backend", "likeness"], sort=False)
    sizes = grouped.size().sort_values(ascending=False, kind="stable")
    commonest = []
    for group, size in sizes.head(most_causes).items():
        examples = records(grouped.get_group(group).head(_MOST_EXAMPLES))
        for example in examples:
            example["reproducer"] = reproducer(example, manifest)
        first = examples[0]
        names = sorted(grouped.get_group(group)["implementation"].dropna().unique())
        commonest.append(
            Cause(first["status"], first["backend"], first_line(first["message"]), size, examples, names)
        )
    return Causes(len(table), len(sizes), commonest)
