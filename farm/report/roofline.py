"""Sets each result against the ceilings that were measured on its device during the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from farm.analysis.results import records
from farm.core.manifest import Ceiling

_MOST_POINTS = 1000
_FURTHEST = 8


@dataclass(frozen=True)
class Roofline:
    """A Roofline holds the ceilings of one kind of device, and the results to draw under them."""

    kind: str
    bytes_per_s: float
    flops_per_s: dict[str, float]
    raised: list[str]
    """For these dtypes a case beat the probe, so its rate is the ceiling."""
    points: list[int]
    """These are the costliest results that have a roof."""
    undrawn: int
    """This counts the timed results that are not among the points."""
    above: int
    furthest: list[dict[str, Any]]
    """These results would save the most by reaching their roof."""


def with_roofs(table: pd.DataFrame, ceilings: Mapping[str, Ceiling]) -> pd.DataFrame:
    """Returns the table with three more columns.

    `of_roof` is the time that the ceilings allow over the time taken, `bound` names the nearer ceiling, and `peak`
    is the compute ceiling of the result's dtype.
    """
    probed = [
        ceilings[kind].flops_per_s.get(dtype) if kind in ceilings else None
        for kind, dtype in zip(table["kind"].tolist(), table["dtype"].tolist(), strict=True)
    ]
    # The probe is brief, and a case that beat it proves that the device can do more.
    fastest = table.groupby(["kind", "dtype"])["flops_per_s"].transform("max")
    peak = np.maximum(fastest, np.array(probed, float))
    bandwidths = table["kind"].map({kind: ceiling.bytes_per_s for kind, ceiling in ceilings.items()})
    compute = table["flops_per_s"] / peak
    compute = compute.where(table["flops"] > 0, 0.0)  # A copy has a roof, whatever its dtype.
    memory = table["bytes_per_s"] / bandwidths.astype(float)
    of_roof = np.maximum(compute, memory)
    bound = pd.Series(np.where(compute > memory, "compute", "memory"), table.index).where(of_roof.notna())
    return table.assign(of_roof=of_roof, bound=bound, peak=peak)


def rooflines(table: pd.DataFrame, ceilings: Mapping[str, Ceiling]) -> list[Roofline]:
    """Returns a roofline for each kind of device that has a result to draw."""
    by_kind = []
    for kind, measured in ceilings.items():
        timed = table[(table["kind"] == kind) & table["median_us"].notna()]
        roofed = timed[timed["of_roof"].notna()]
        drawn = roofed[(roofed["flops"] > 0) & (roofed["bytes"] > 0)].nlargest(_MOST_POINTS, "total_us")
        if drawn.empty:
            continue
        below = roofed[roofed["of_roof"] < 1]
        below = below.assign(excess_us=below["total_us"] * (1 - below["of_roof"]))
        highest = drawn.groupby("dtype")["peak"].max().sort_values(ascending=False)
        peaks = {str(dtype): peak for dtype, peak in highest.items()}
        by_kind.append(
            Roofline(
                kind=kind,
                bytes_per_s=measured.bytes_per_s,
                flops_per_s=peaks,
                raised=[dtype for dtype, peak in peaks.items() if peak > (measured.flops_per_s[dtype] or 0)],
                points=drawn.index.tolist(),
                undrawn=len(timed) - len(drawn),
                above=int((drawn["of_roof"] > 1).sum()),
                furthest=records(below.nlargest(_FURTHEST, "excess_us")),
            )
        )
    return by_kind
