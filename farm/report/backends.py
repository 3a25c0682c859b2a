"""The backends of one run, side by side on each kind of device."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import pandas as pd

from farm.analysis.results import backend_order

_COSTLIEST = 12
_MOST_POINTS = 1000


@dataclass(frozen=True)
class Standing:
    backend: str
    timed: int
    total_us: float
    speed_up: float
    """Over the first backend, as a geometric mean. This and the total cover the common cases."""
    fastest: int
    """Cases in which it leads every other by the minimum effect."""


@dataclass(frozen=True)
class SideBySide:
    kind: str
    cases: int
    common: int
    """Cases that every backend timed."""
    best_us: float
    """Their total with the fastest backend for each."""
    standings: list[Standing]
    costliest: list[dict[str, Any]]
    """Each has `cells`, by backend: `result`, `status`, `time`, `ratio` to the fastest, and whether it `leads`."""
    pairs: list[list[int]]
    """Results of one case: the first backend's, and another's."""


def side_by_side(table: pd.DataFrame, order: Sequence[str], min_effect: float) -> list[SideBySide]:
    found = (_on_kind(str(kind), rows, order, min_effect) for kind, rows in table.groupby("kind", sort=False))
    return [each for each in found if each]


def _on_kind(kind: str, table: pd.DataFrame, order: Sequence[str], min_effect: float) -> SideBySide | None:
    table = table.assign(
        median_us=table["median_us"].where((table["median_us"] > 0) & ~table["has_other_timer"])
    )
    timing = set(table.loc[table["median_us"].notna(), "backend"])
    backends = backend_order(order, timing)
    if len(backends) < 2:
        return None
    fastest = table.reset_index().sort_values("median_us", kind="stable").drop_duplicates(["key", "backend"])
    times, results = (
        fastest.pivot(index="key", columns="backend", values=name)[backends]
        for name in ("median_us", "result")
    )
    counts = fastest.groupby("key")["count"].first()
    common = times.dropna()
    if common.empty:
        return None
    ratios = times.div(times.min(axis=1), axis=0)
    leads = ratios.eq(1).mul(ratios.lt(1 + min_effect).sum(axis=1).eq(1) & times.count(axis=1).gt(1), axis=0)
    by_cost = times.max(axis=1).mul(counts).dropna().sort_values(ascending=False, kind="stable").index
    figures = {"time": times, "ratio": ratios, "leads": leads}
    statuses = table["status"].mask(table["has_other_timer"], "other_timer").to_dict()
    commands = table["command"].to_dict()

    def line(key: str) -> dict[str, Any]:
        cells = {
            backend: {name: each.at[key, backend] for name, each in figures.items()}
            | {"result": result, "status": statuses[result]}
            for backend, result in results.T[key].dropna().astype(int).to_dict().items()
        }
        first = next(iter(cells.values()))["result"]
        return {"result": first, "command": commands[first], "count": counts[key], "cells": cells}

    # The cases that go against the overall winner are the ones that a reader would act on.
    winner = common.mul(counts, axis=0).sum().idxmin()
    upsets = by_cost[leads.drop(columns=winner).any(axis=1)[by_cost].to_numpy(bool)]
    listed = {*by_cost[:_COSTLIEST], *upsets[:_COSTLIEST]}
    drawn = results.where(times.notna()).loc[by_cost[:_MOST_POINTS]]
    return SideBySide(
        kind=kind,
        cases=len(times),
        common=len(common),
        best_us=common.min(axis=1).mul(counts).sum(),
        standings=[
            Standing(
                backend=name,
                timed=int(times[name].count()),
                total_us=common[name].mul(counts).sum(),
                speed_up=geometric_mean(common[backends[0]] / common[name]),
                fastest=int(leads[name].sum()),
            )
            for name in backends
        ],
        costliest=[line(key) for key in by_cost if key in listed],
        pairs=[
            pair
            for name in backends[1:]
            for pair in drawn[[backends[0], name]].dropna().to_numpy(int).tolist()
        ],
    )
