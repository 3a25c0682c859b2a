"""Verdicts as people read them, in the terminal, Markdown and JUnit alike."""

import shlex
from collections.abc import Sequence

from farm.core.formatting import duration
from farm.core.verdicts import CaseVerdict, Comparison


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def interval(case: CaseVerdict) -> str:
    if case.low is None or case.high is None:
        return "-"
    return f"{case.low:.2f} to {case.high:.2f}" if case.high < 1000 else "wide"


def remark(case: CaseVerdict, comparison: Comparison) -> str:
    since = f"since {case.since}" if case.since not in (None, comparison.new) else ""
    return "; ".join(filter(None, [case.note, since]))


def tally(comparison: Comparison) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in comparison.counts.items())


def overall(comparison: Comparison) -> str | None:
    if comparison.geomean is None:
        return None
    base, new = map(duration, comparison.totals_us)
    return (
        f"Geometric mean {comparison.geomean:.3f}x; "
        f"total of count x time {comparison.total_ratio:.3f}x, from {base} to {new}"
    )


def variant_columns(cases: Sequence[CaseVerdict]) -> list[str]:
    """What tells two verdicts of one case apart."""
    columns = [name for name in ("kind", "backend") if len({getattr(case, name) for case in cases}) > 1]
    distinct = {(case.key, case.kind, case.backend) for case in cases}
    return columns + ["implementation"] * (len(distinct) < len(cases))


def accept_command(night: object) -> str:
    """Takes the night's location."""
    return shlex.join(["farm", "accept", str(night)])
