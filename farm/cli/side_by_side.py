"""The backends and implementations of a run, side by side."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from farm.analysis.labels import labels
from farm.analysis.results import backend_order, fold, has_other_timer, records
from farm.cli.terminal import print_table, say, wrapped
from farm.core.formatting import counted, duration, speed_up
from farm.core.rows import Row
from farm.core.status import OK
from registry.implementations import EMULATED

_COSTLIEST = 20
_MOST_COLUMNS = 3

ByKernel = dict[str, float | str]
"""For each kernel, a case's time, or else the status that it ended in."""
Unranked = dict[tuple[str, str], str]
"""By key and kernel, this holds the timer of each time that cannot be ranked against its case's first."""


def compares_kernels(rows: Sequence[Row]) -> bool:
    return len(_kernels(rows, "backend")) > len(_kernels(rows)) or _has_rivals(rows)


def _kernels(rows: Sequence[Row], *columns: str) -> set[tuple[Any, ...]]:
    return {tuple(row[name] for name in ("key", "kind", *columns)) for row in rows}


def _has_rivals(rows: Sequence[Row]) -> bool:
    named = [row for row in rows if row["implementation"]]
    return len(_kernels(named, "backend", "implementation")) > len(_kernels(named, "backend"))


def print_side_by_side(stored: Any, stated: Sequence[str]) -> None:
    """One pair of tables for each kind of device."""
    rows, table = stored.to_pylist(), fold(stored.to_pandas()).table
    backends, has_rivals = backend_order(stated, {row["backend"] for row in rows}), _has_rivals(rows)
    results = records(table.assign(has_other_timer=has_other_timer(table, backends)))
    for row in (*rows, *results):
        parts = [row["backend"]] * (len(backends) > 1) + [row["implementation"] or "default"] * has_rivals
        row["kernel"] = "/".join(parts)
    kinds = sorted({row["kind"] for row in rows})
    for kind in kinds:
        own = sorted(
            (each for each in results if each["kind"] == kind),
            key=lambda each: backends.index(each["backend"]),
        )
        kernels = list(dict.fromkeys(each["kernel"] for each in own))
        cases: defaultdict[str, ByKernel] = defaultdict(dict)
        for each in own:
            is_ranked = each["median_us"] is not None and not (
                has_rivals and each["implementation"] == EMULATED
            )
            ending = (
                each["status"] if each["status"] != OK else EMULATED if each["median_us"] else "interpreted"
            )
            cases[each["key"]][each["kernel"]] = each["median_us"] if is_ranked else ending
        counts = {each["key"]: each["count"] for each in own}
        say(f"Costliest cases{f' on {kind}' * (len(kinds) > 1)}, with speed-ups over {kernels[0]}", bold=True)
        unranked = {
            (result["key"], result["kernel"]): result["timer"] for result in own if result["has_other_timer"]
        }
        _print_cases(cases, unranked, own, kernels)
        _print_totals(
            cases,
            unranked,
            counts,
            [row for row in rows if row["kind"] == kind],
            kernels,
            "kernel" if has_rivals else "backend",
        )
        if unranked:
            timers = ", ".join(sorted(set(unranked.values())))
            cause = f"No speed-up counts {counted(len(unranked), 'time')} by another timer ({timers})."
            say(wrapped(f"{cause} farm ab measures two kernels with one timer.") + "\n", fg="yellow")


def _print_cases(
    cases: dict[str, ByKernel], unranked: Unranked, results: Sequence[Row], kernels: Sequence[str]
) -> None:
    described = {each["key"]: each for each in results}

    def cost(key: str) -> float:
        times = (time for name in kernels if isinstance(time := cases[key].get(name), float))
        return described[key]["count"] * next(times, 0.0)

    def cells(key: str, name: str) -> list[str]:
        result = cases[key].get(name)
        is_ranked = unranked.keys().isdisjoint([(key, name), (key, kernels[0])])
        gain = speed_up(_ratio(cases[key].get(kernels[0]), result)) if is_ranked else "other timer"
        return [result if isinstance(result, str) else duration(result), gain]

    costliest = sorted(cases, key=cost, reverse=True)[:_COSTLIEST]
    names = labels(described[key] for key in costliest)
    if len(kernels) > _MOST_COLUMNS:
        rows = [
            (described[key]["count"], *cells(key, name), name, names[key])
            for key in costliest
            for name in cases[key]
        ]
        print_table(
            ("count", "median", "speed-up", "kernel", "case"), rows, right=("count", "median", "speed-up")
        )
    else:
        headers = ["count", kernels[0], *(each for name in kernels[1:] for each in (name, "speed-up"))]
        others = {key: [each for name in kernels[1:] for each in cells(key, name)] for key in costliest}
        rows = [
            (described[key]["count"], cells(key, kernels[0])[0], *others[key], names[key])
            for key in costliest
        ]
        print_table((*headers, "case"), rows, right=headers)
    if len(cases) > _COSTLIEST:
        say(f"and {len(cases) - _COSTLIEST:,} more")
    say()


def _print_totals(
    cases: dict[str, ByKernel],
    unranked: Unranked,
    counts: dict[str, int],
    rows: Sequence[Row],
    kernels: Sequence[str],
    title: str,
) -> None:
    """A speed-up counts only the cases that both kernels passed, so a failure never looks like a saving."""
    lines = []
    for name in kernels:
        pairs = [
            (counts[key] * results[kernels[0]], counts[key] * results[name])
            for key, results in cases.items()
            if _ratio(results.get(kernels[0]), results.get(name))
            and unranked.keys().isdisjoint([(key, name), (key, kernels[0])])
        ]
        bases, times = ([float(pair[side]) for pair in pairs] for side in (0, 1))
        own = [row for row in rows if row["kernel"] == name]
        hits, misses = (sum(row["cache"] == each for row in own) for each in ("hit", "miss"))
        timed = [
            counts[key] * time for key, each in cases.items() if isinstance(time := each.get(name), float)
        ]
        tried = sum(name in results for results in cases.values())
        geomean = geometric_mean(map(float.__truediv__, bases, times)) if pairs else None
        speed_ups = speed_up(_ratio(sum(bases), sum(times))), speed_up(geomean)
        building = duration(1e6 * sum(row["build_s"] or 0 for row in own))
        cache = f"{hits:,} hit, {misses:,} miss" if hits + misses else "-"
        lines.append(
            (
                name,
                f"{len(timed)}/{tried}",
                duration(sum(timed) if timed else None),
                *speed_ups,
                building,
                cache,
            )
        )
    figures = ("passed", "total", "whole list", "geomean", "building")
    print_table((title, *figures, "cache"), lines, right=figures)
    say()


def _ratio(base: object, time: object) -> float | None:
    return base / time if isinstance(base, float) and isinstance(time, float) and base and time else None
