"""The backends of a run, side by side."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from farm.analysis.results import backend_order, folded_records
from farm.cli.terminal import print_table, say
from farm.core.formatting import duration, short_command, speed_up
from farm.core.jobs import Row
from farm.core.status import OK

_COSTLIEST = 20

ByBackend = dict[str, float | str]
"""For each backend, a case's time, or else the status that it ended in."""


def compares_backends(rows: Sequence[Row]) -> bool:
    cases = {(row["key"], row["kind"]) for row in rows}
    return len({(row["key"], row["kind"], row["backend"]) for row in rows}) > len(cases)


def print_side_by_side(stored: Any, stated: Sequence[str]) -> None:
    """One pair of tables for each kind of device."""
    rows, results = stored.to_pylist(), folded_records(stored)
    backends = backend_order(stated, {row["backend"] for row in rows})
    kinds = sorted({row["kind"] for row in rows})
    for kind in kinds:
        own = [row for row in rows if row["kind"] == kind]
        cases = _by_case([each for each in results if each["kind"] == kind])
        where = f" on {kind}" * (len(kinds) > 1)
        say(f"Costliest cases{where}, with speed-ups over {backends[0]}", bold=True)
        _print_cases(cases, backends)
        _print_totals(cases, own, backends)


def _by_case(results: Sequence[Row]) -> dict[tuple[str, int], ByBackend]:
    """Of several implementations, each backend is shown by its fastest."""
    cases = defaultdict[tuple[str, int], ByBackend](dict)
    for each in sorted(results, key=lambda each: (each["status"] == OK, -(each["median_us"] or 0))):
        shown = each["median_us"] if each["status"] == OK else each["status"]
        cases[each["command"], each["count"]][each["backend"]] = shown
    return cases


def _print_cases(cases: dict[tuple[str, int], ByBackend], backends: Sequence[str]) -> None:
    def cost(case: tuple[str, int]) -> float:
        times = (time for name in backends if isinstance(time := cases[case].get(name), float))
        return case[1] * next(times, 0.0)

    def cells(results: ByBackend) -> list[str]:
        base, shown = results.get(backends[0]), []
        for name in backends:
            result = results.get(name)
            shown.append(result if isinstance(result, str) else duration(result))
            if name != backends[0]:
                shown.append(speed_up(_ratio(base, result)))
        return shown

    headers = ["count", backends[0], *(each for name in backends[1:] for each in (name, "speed-up"))]
    costliest = sorted(cases, key=cost, reverse=True)[:_COSTLIEST]
    print_table(
        (*headers, "command"),
        [(count, *cells(cases[line, count]), short_command(line)) for line, count in costliest],
        right=headers,
    )
    if len(cases) > _COSTLIEST:
        say(f"and {len(cases) - _COSTLIEST:,} more")
    say()


def _print_totals(
    cases: dict[tuple[str, int], ByBackend], rows: Sequence[Row], backends: Sequence[str]
) -> None:
    """A speed-up counts only the cases that both backends passed, so a failure never looks like a saving."""
    lines = []
    for name in backends:
        pairs = [
            (count * results[backends[0]], count * results[name])
            for (_, count), results in cases.items()
            if _ratio(results.get(backends[0]), results.get(name))
        ]
        bases, times = ([float(pair[side]) for pair in pairs] for side in (0, 1))
        own = [row for row in rows if row["backend"] == name]
        hits, misses = (sum(row["cache"] == each for row in own) for each in ("hit", "miss"))
        passed = sum(isinstance(results.get(name), float) for results in cases.values())
        geomean = geometric_mean(map(float.__truediv__, bases, times)) if pairs else None
        speed_ups = speed_up(_ratio(sum(bases), sum(times))), speed_up(geomean)
        building = duration(1e6 * sum(row["build_s"] or 0 for row in own))
        cache = f"{hits:,} hit, {misses:,} miss" if hits + misses else "-"
        lines.append((name, f"{passed}/{len(cases)}", *speed_ups, building, cache))
    figures = ("passed", "whole list", "geomean", "building")
    print_table(("backend", *figures, "cache"), lines, right=figures)
    say()


def _ratio(base: object, time: object) -> float | None:
    return base / time if isinstance(base, float) and isinstance(time, float) and base and time else None
