"""Sets the backends and implementations of one run side by side, for the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Any

import pandas as pd

from farm.analysis.case_identity import has_several_backends, has_several_implementations
from farm.analysis.compared_case import ComparedCase, Entry
from farm.analysis.results import (
    PAIRED,
    backend_order,
    has_other_timer,
    is_ever_wrong,
    place_among_bases,
    records,
)
from farm.core.status import MISMATCH
from registry.implementation_record import REFERENCE

_COLUMNS = [
    *("key", "kind", "backend", "implementation", "command", "count"),
    *("status", "failed", "median_us", "noise", "rows", "timer", "implausible"),
]


@dataclass(frozen=True)
class Standing:
    """A Standing holds one kernel's totals. Each total is a sum of count x time.

    Speed-ups cover only the cases that both this kernel and the first one timed, with one timer.
    So a failure never looks like a saving, and adding a third kernel changes no figure.
    """

    kernel: str
    tried: int
    timed: int
    failed: int
    wrong: int
    """This counts the failures that are wrong answers."""
    total_us: float | None
    """This covers every case that the kernel timed."""
    compared: int
    """This counts the cases that the speed-ups cover."""
    compared_us: float
    base_us: float
    """This is the first kernel's total for the compared cases."""
    geomean: float | None

    @property
    def speed_up(self) -> float | None:
        """Returns the speed-up of the whole list, in which a case weighs count x time."""
        return self.base_us / self.compared_us if self.compared_us else None

    @property
    def saved_us(self) -> float:
        """Returns how much less time than the first kernel this one takes for the compared cases."""
        return self.base_us - self.compared_us


@dataclass(frozen=True)
class SideBySide:
    """A SideBySide compares the kernels that ran on one kind of device. Speed-ups are over the first."""

    kind: str
    title: str
    """This is the kind, with the base if the kind has several comparisons."""
    noun: str
    """This is `backend` if each backend ran one implementation of a case, and otherwise `kernel`."""
    standings: list[Standing]
    cases: list[ComparedCase]
    """The costliest case comes first."""

    @property
    def kernels(self) -> list[str]:
        """Returns the names of the kernels."""
        return [standing.kernel for standing in self.standings]


def compares_kernels(results: pd.DataFrame) -> bool:
    """Returns whether some case ran with several backends or implementations."""
    kernels = records(results[["key", "kind", "backend", "implementation"]])
    return has_several_backends(kernels) or has_several_implementations(kernels)


class KernelResults:
    """A KernelResults names the kernel of each folded result, and compares any set of cases."""

    def __init__(
        self, results: pd.DataFrame, stated_backends: Sequence[str], keys: Collection[str] | None = None
    ) -> None:
        """With `keys`, only those cases can be compared. The others still show which kernels are wrong."""
        backends = backend_order(stated_backends, set(results["backend"]))
        table = results.reindex(columns=[*_COLUMNS, *PAIRED]).assign(
            has_other_timer=has_other_timer(results, backends), is_ever_wrong=is_ever_wrong(results)
        )
        listed = records(table if keys is None else table[table["key"].isin(keys)])
        self.has_rivals = has_several_implementations(listed)
        """This is true if some case ran with several implementations."""
        self.by_case: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        """These are the results by kind and key."""
        for result in listed:
            name = [result["backend"]] if len(backends) > 1 else []
            if self.has_rivals or not name:
                name.append(result["implementation"] or "default")
            place = backends.index(result["backend"]), place_among_bases(result["implementation"])
            self.by_case[result["kind"], result["key"]].append(
                result | {"kernel": "/".join(name), "place": place}
            )

    def compare(self, kind: str, keys: Iterable[str]) -> tuple[list[str], dict[str, ComparedCase]]:
        """Returns the names of the kernels that ran these cases, with the base first, and the cases by key."""
        results = [result for key in keys for result in self.by_case[kind, key]]
        ordered = sorted(results, key=lambda result: (result["place"], result["kernel"]))
        kernels = list(dict.fromkeys(result["kernel"] for result in ordered))
        place = {name: number for number, name in enumerate(kernels)}

        # If one kernel has several results for a case, a failure stands for them, or else the fastest time.
        def precedence(result: dict[str, Any]) -> tuple[int, bool, bool, float]:
            time_us = result["median_us"]
            return place[result["kernel"]], not result["failed"], time_us is None, time_us or 0.0

        cases = {one["key"]: ComparedCase(one["key"], one["command"], one["count"], {}) for one in results}
        for result in sorted(results, key=precedence):
            entry = Entry.of(result, has_rivals=self.has_rivals)
            cases[result["key"]].entries.setdefault(result["kernel"], entry)
        return kernels, cases


def side_by_side(
    results: pd.DataFrame, stated_backends: Sequence[str], keys: Collection[str] | None = None
) -> list[SideBySide]:
    """Returns a comparison for each kind of device in the folded results, or none if no case has several kernels."""
    if not compares_kernels(results):
        return []
    kernels = KernelResults(results, stated_backends, keys)
    groups = defaultdict(list)
    for (kind, key), own in kernels.by_case.items():
        # Problems and built-in ops have different bases, so a list with both gets a comparison for each.
        is_problem = kernels.has_rivals and any(result["implementation"] == REFERENCE for result in own)
        groups[kind, not is_problem].append(key)
    summaries = [_compare_on_kind(kernels, group[0], groups[group]) for group in sorted(groups)]
    kinds = Counter(summary.kind for summary in summaries)
    return [
        replace(summary, title=f"{summary.kind}, over {summary.kernels[0]}")
        if kinds[summary.kind] > 1
        else summary
        for summary in summaries
    ]


def _compare_on_kind(kernels: KernelResults, kind: str, keys: Sequence[str]) -> SideBySide:
    names, cases = kernels.compare(kind, keys)
    costliest = sorted(cases.values(), key=lambda case: -case.cost_us)
    standings = [_standing_of(name, names[0], costliest) for name in names]
    return SideBySide(kind, kind, "kernel" if kernels.has_rivals else "backend", standings, costliest)


def _standing_of(kernel: str, base: str, cases: Sequence[ComparedCase]) -> Standing:
    tried = [case for case in cases if kernel in case.entries]
    totals = [case.count * time_us for case in tried if (time_us := case.entries[kernel].time_us) is not None]
    compared = [
        (case.count, ratio * time_us, time_us)
        for case in tried
        if (ratio := case.speed_up(kernel, base)) and (time_us := case.entries[kernel].time_us)
    ]
    return Standing(
        kernel=kernel,
        tried=len(tried),
        timed=len(totals),
        failed=sum(case.entries[kernel].failed for case in tried),
        wrong=sum(case.entries[kernel].status == MISMATCH for case in tried),
        total_us=sum(totals) if totals else None,
        compared=len(compared),
        compared_us=sum(count * time_us for count, _, time_us in compared),
        base_us=sum(count * base_us for count, base_us, _ in compared),
        geomean=geometric_mean(base_us / time_us for _, base_us, time_us in compared) if compared else None,
    )
