"""The backends of a run, side by side."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import geometric_mean, median
from typing import Any

from farm.cli.terminal import print_table, say
from farm.status import OK
from farm.wording import duration, short_command, three_digits

_COSTLIEST = 20

Row = dict[str, Any]
Results = dict[str, float | str]
"""For each backend, a case's time, or else the status that it ended in."""


def compares_backends(rows: Sequence[Row]) -> bool:
    cases = {(row["key"], row["kind"]) for row in rows}
    return len({(row["key"], row["kind"], row["backend"]) for row in rows}) > len(cases)


def print_side_by_side(rows: Sequence[Row], stated: Sequence[str], *, err: bool = False) -> None:
    """Speed-ups are over eager, or else over the first of the `stated` backends. Devices are kept apart."""
    present = {row["backend"] for row in rows}
    backends = [name for name in dict.fromkeys(["eager", *stated, *sorted(present)]) if name in present]
    kinds = sorted({row["kind"] for row in rows})
    for kind in kinds:
        own = [row for row in rows if row["kind"] == kind]
        cases = _by_case(own)
        where = f" on {kind}" * (len(kinds) > 1)
        say(f"Costliest cases{where}, with speed-ups over {backends[0]}", err=err, bold=True)
        _print_cases(cases, backends, err)
        _print_totals(cases, own, backends, err)


def _by_case(rows: Sequence[Row]) -> dict[tuple[str, int], Results]:
    """Of several implementations, each backend is shown by its fastest."""
    repeats, cases = defaultdict(list), defaultdict[tuple[str, int], Results](dict)
    for row in rows:
        case = row["command"], row["count"]
        if row["status"] == OK:
            repeats[case, row["backend"], row["implementation"]].append(row["median_us"])
        else:
            cases[case][row["backend"]] = row["status"]
    for (case, backend, _), times in sorted(repeats.items(), key=lambda item: -median(item[1])):
        cases[case][backend] = median(times)
    return cases


def _print_cases(cases: dict[tuple[str, int], Results], backends: Sequence[str], err: bool) -> None:
    def cost(case: tuple[str, int]) -> float:
        times = (time for name in backends if isinstance(time := cases[case].get(name), float))
        return case[1] * next(times, 0.0)

    def cells(results: Results) -> list[str]:
        base, shown = results.get(backends[0]), []
        for name in backends:
            result = results.get(name)
            shown.append(result if isinstance(result, str) else duration(result))
            if name != backends[0]:
                shown.append(_times(_speed_up(base, result)))
        return shown

    headers = ["count", backends[0], *(each for name in backends[1:] for each in (name, "speed-up"))]
    costliest = sorted(cases, key=cost, reverse=True)[:_COSTLIEST]
    print_table(
        (*headers, "command"),
        [(count, *cells(cases[line, count]), short_command(line)) for line, count in costliest],
        right=headers,
        err=err,
    )
    if len(cases) > _COSTLIEST:
        say(f"and {len(cases) - _COSTLIEST:,} more", err=err)
    say(err=err)


def _print_totals(
    cases: dict[tuple[str, int], Results], rows: Sequence[Row], backends: Sequence[str], err: bool
) -> None:
    """A speed-up counts only the cases that both backends passed, so a failure never looks like a saving."""
    lines = []
    for name in backends:
        pairs = [
            (count * results[backends[0]], count * results[name])
            for (_, count), results in cases.items()
            if _speed_up(results.get(backends[0]), results.get(name))
        ]
        bases, times = ([float(pair[side]) for pair in pairs] for side in (0, 1))
        own = [row for row in rows if row["backend"] == name]
        lookups = Counter(row["cache"] for row in own)
        lines.append(
            (
                name,
                f"{sum(isinstance(results.get(name), float) for results in cases.values())}/{len(cases)}",
                _times(_speed_up(sum(bases), sum(times))),
                _times(geometric_mean(map(float.__truediv__, bases, times)) if pairs else None),
                duration(1e6 * sum(row["build_s"] or 0 for row in own)),
                f"{lookups['hit']:,} hit, {lookups['miss']:,} miss"
                if lookups["hit"] + lookups["miss"]
                else "-",
            )
        )
    figures = ("passed", "whole list", "geomean", "building")
    print_table(("backend", *figures, "cache"), lines, right=figures, err=err)
    say(err=err)


def _speed_up(base: object, time: object) -> float | None:
    return base / time if isinstance(base, float) and isinstance(time, float) and base and time else None


def _times(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2g}x" if ratio < 0.1 else f"{three_digits(ratio)}x"
