"""Groups the results that did not pass by cause, for the terminal and the report. One bug often fails many cases."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from farm.analysis.fast_p import JUDGE
from farm.analysis.results import records
from farm.core.command_line import reproducer
from farm.core.formatting import first_line
from farm.core.manifest import Manifest
from farm.core.status import CRASH, MISMATCH

_MOST_CAUSES = 20
_MOST_EXAMPLES = 5
_NUMBER = r"[-+]?\b(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?|(?:nan|inf)\b)"
_NUMBERS = re.compile(rf"{_NUMBER}(?:, ?{_NUMBER})*,?")
"""A list of numbers counts as one, since an index or a shape may have any length, and 1,024 is one number."""
_EXTENT = re.compile(r"; (wrong elements|elements over the RMS limit): [^;]*")
"""This clause says where the wrong elements lie, in words that change with the size."""


@dataclass(frozen=True)
class Cause:
    """A Cause stands for the results of one backend and status whose messages differ only in their numbers.

    The wrong answers and the crashes of two implementations are two bugs, however alike their messages are. Only
    generated answers share such causes, because there may be thousands of them.
    """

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
    lines = map(first_line, table["message"].fillna(""))
    likeness = [_NUMBERS.sub("#", _EXTENT.sub("", line)) for line in lines]
    has_answers = bool(manifest.settings.solutions) or manifest.plan == JUDGE
    is_own_fault = table["status"].isin([] if has_answers else [MISMATCH, CRASH])
    culprit = table["implementation"].where(is_own_fault).fillna("")
    ordered = table.assign(likeness=likeness, culprit=culprit).sort_values("bytes", kind="stable")
    grouped = ordered.groupby(["status", "backend", "culprit", "likeness"], sort=False)
    sizes = grouped.size().sort_values(ascending=False, kind="stable")
    commonest = []
    for group, size in sizes.head(most_causes).items():
        examples = records(grouped.get_group(group).head(_MOST_EXAMPLES))
        for example in examples:
            example["reproducer"] = reproducer(example, manifest)
        first = examples[0]
        names = sorted(filter(None, grouped.get_group(group)["implementation"].dropna().unique()))
        commonest.append(
            Cause(first["status"], first["backend"], first_line(first["message"]), size, examples, names)
        )
    return Causes(len(table), len(sizes), commonest)
