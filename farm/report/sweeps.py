"""Chooses the sweeps that the page shows, and builds the lines of their charts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from farm.analysis.sweeps import ComparedSweep, Sweeps, sweeps_of
from farm.analysis.swept_sizes import SweptSize
from farm.report.payload import round_values
from farm.report.tuned_cases import TunedCase

MOST_SWEEPS = 24
_MOST_SIZES = 100
_MOST_KERNELS = 8


class SweepsSection:
    """A SweepsSection holds the sweeps of a run, each of which has a tab with two charts and a table."""

    def __init__(self, table: pd.DataFrame, backends: Sequence[str]) -> None:
        self.found: Sweeps = sweeps_of(table, backends, most_sweeps=MOST_SWEEPS, most_sizes=_MOST_SIZES)
        self.panels = [(sweep, _shown_kernels(sweep)) for sweep in self.found.shown]
        """Each sweep comes with the kernels that have a line and a column."""

    def tab_labels(self) -> list[str]:
        """Returns a label for each sweep."""
        return tab_labels(self.found.shown)

    def charts(self) -> list[dict[str, Any]]:
        """Returns what the page's scripts draw. A kernel has one colour in all sweeps, while the colours last."""
        everyone = list(dict.fromkeys(kernel for _, kernels in self.panels for kernel in kernels))
        return [
            {
                "axis": sweep.axis,
                "sizes": [size for size, _ in sweep.points],
                "lines": [
                    _line(sweep, kernel)
                    | {"style": (everyone if len(everyone) <= _MOST_KERNELS else kernels).index(kernel)}
                    for kernel in kernels
                ],
            }
            for sweep, kernels in self.panels
        ]


def tab_labels(sweeps: Sequence[ComparedSweep | SweptSize]) -> list[str]:
    """Returns a label for each sweep, which leaves out the words that all have."""
    described = [[*sweep.words, f"by {sweep.axis}"] for sweep in sweeps]
    uses = Counter(word for words in described for word in set(words))
    names = [" ".join(word for word in words if uses[word] < len(sweeps)) or words[0] for words in described]
    return [name if names.count(name) == 1 else f"{name} ({at + 1})" for at, name in enumerate(names)]


def tuned_chart(
    sweep: SweptSize, cases: Mapping[str, TunedCase], results: Mapping[str, int]
) -> dict[str, Any]:
    """Returns the chart of a tuned sweep, which has a line for the default and one for the best other candidate."""
    own = [cases[key] for key in sweep.sizes]
    shared = {
        "results": [results[key] for key in sweep.sizes],
        "timers": [case.outcome.timer or "unknown" for case in own],
        "unranked": [],
    }
    default = {
        "kernel": "the default",
        "names": [str(case.outcome.default) for case in own],
        "times": round_values([case.outcome.default_us or None for case in own]),
        "speed_ups": [1 if case.outcome.default_us else None for case in own],
        "failed": [at for at, case in enumerate(own) if case.outcome.failed],
    }
    other = {
        "kernel": "the best other",
        "names": [str(case.other) for case in own],
        "times": round_values([case.other_us or None for case in own]),
        "speed_ups": round_values([case.speed_up for case in own]),
        "failed": [],
    }
    lines = [shared | line | {"style": style} for style, line in enumerate((default, other))]
    return {"axis": sweep.axis, "sizes": list(sweep.sizes.values()), "lines": lines}


def _shown_kernels(sweep: ComparedSweep) -> list[str]:
    """Returns the base, and the kernels that rank best. More lines than there are colours could not be told apart."""
    base, *others = sweep.kernels
    points = dict.fromkeys(others, 0.0)
    for _, case in sweep.points:
        for rank, name in enumerate(name for name in case.eligible_times if name != base):
            points[name] += 1 / (1 + rank)
    best = sorted(others, key=lambda name: -points[name])[: _MOST_KERNELS - 1]
    return [base, *(name for name in others if name in best)]


def _line(sweep: ComparedSweep, kernel: str) -> dict[str, Any]:
    entries = [case.entries.get(kernel) for _, case in sweep.points]
    return {
        "kernel": kernel,
        "results": [entry and entry.result for entry in entries],
        "times": round_values([(entry and entry.time_us) or None for entry in entries]),
        "speed_ups": round_values([case.speed_up(kernel, sweep.kernels[0]) for _, case in sweep.points]),
        "timers": [entry and entry.timer for entry in entries],
        "failed": [at for at, entry in enumerate(entries) if entry and entry.failed],
        "unranked": [at for at, entry in enumerate(entries) if entry and entry.has_other_timer],
        "is_wrong": any(entry and entry.is_wrong_elsewhere for entry in entries),
    }
