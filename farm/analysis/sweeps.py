"""Sets the kernels of a run side by side over each swept size, for the terminal and the report."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from farm.analysis.compared_case import ComparedCase
from farm.analysis.results import records
from farm.analysis.side_by_side import KernelResults
from farm.analysis.swept_sizes import SWEPT_COLUMNS, SweptSize, swept_sizes

_MOST_SEARCHED = 10_000
"""Sweeps are looked for among the first so many cases, so that a huge run is still summed up quickly."""


@dataclass(frozen=True)
class ComparedSweep:
    """A ComparedSweep holds one sweep on one kind of device. Speed-ups are over its first kernel."""

    words: tuple[str, ...]
    """These name the op, the values that stay the same, and the kind of device if the run has several."""
    axis: str
    kernels: list[str]
    points: list[tuple[float, ComparedCase]]
    """These are the sizes that are shown, the smallest first."""
    sizes: int
    """This counts all the sizes, of which a long sweep shows only some."""

    @property
    def title(self) -> str:
        """Returns the words as one text."""
        return " ".join(self.words)


@dataclass(frozen=True)
class Sweeps:
    """A Sweeps holds the sweeps of a run that are shown."""

    shown: list[ComparedSweep]
    unshown: int
    covered: set[tuple[str, str]]
    """These are the kind and the key of each case in a sweep that is shown."""
    uncovered: int
    """This counts the other cases, once for each kind of device."""


def sweeps_of(
    results: pd.DataFrame,
    stated_backends: Sequence[str],
    *,
    most_sweeps: int | None = None,
    most_sizes: int | None = None,
    keys: Collection[str] | None = None,
) -> Sweeps:
    """Returns the sweeps among the folded results, or among those that have the given keys."""
    wanted = results if keys is None else results[results["key"].isin(keys)]
    columns = list(SWEPT_COLUMNS)
    cases = (
        wanted[["kind", *columns]].groupby(["kind", "key"], sort=False, dropna=False).first().reset_index()
    )
    found = [
        (str(kind), swept)
        for kind, own in cases.head(_MOST_SEARCHED).groupby("kind", sort=False)
        for swept in swept_sizes(records(own[columns]))
    ]
    chosen = _spread_over_ops(found, most_sweeps)
    covered = {(kind, key) for kind, swept in chosen for key in swept.sizes}
    if not chosen:
        return Sweeps([], 0, covered, len(cases))
    kernels = KernelResults(results, stated_backends, {key for _, key in covered})
    names_kinds = cases["kind"].nunique() > 1
    shown = []
    for kind, swept in chosen:
        names, compared = kernels.compare(kind, swept.sizes)
        points = _thinned([(size, compared[key]) for key, size in swept.sizes.items()], most_sizes)
        words = (*swept.words, f"on {kind}") if names_kinds else swept.words
        shown.append(ComparedSweep(words, swept.axis, names, points, len(swept.sizes)))
    return Sweeps(shown, len(found) - len(chosen), covered, len(cases) - len(covered))


def _spread_over_ops(found: list[tuple[str, SweptSize]], most: int | None) -> list[tuple[str, SweptSize]]:
    """Chooses the first sweep of every op and kind of device before the second of any, and keeps their order."""
    counters = {(kind, swept.words[0]): itertools.count() for kind, swept in found}
    turns = [next(counters[kind, swept.words[0]]) for kind, swept in found]
    return [found[at] for at in sorted(sorted(range(len(found)), key=turns.__getitem__)[:most])]


def _thinned(points: list[tuple[float, ComparedCase]], most: int | None) -> list[tuple[float, ComparedCase]]:
    """Keeps both ends, and one size of each stretch between them. That is a size with a failure, if there is one."""
    if most is None or len(points) <= most:
        return points
    first, *inner, last = points
    edges = [len(inner) * step // (most - 2) for step in range(most - 1)]
    stretches = (inner[start:end] for start, end in itertools.pairwise(edges))
    return [first, *(max(stretch, key=lambda point: point[1].failures) for stretch in stretches), last]
