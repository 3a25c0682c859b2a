"""Sets two sides' cases beside each other, and gives each a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from farm.regress import verdicts as v
from farm.regress.evidence import DESCRIPTION, Evidence, outcomes
from farm.regress.statistics import CALM, Estimate, Processes, estimate

COLUMNS = [each.name for each in fields(v.CaseVerdict)]


@dataclass(frozen=True)
class Judgement:
    """Every part has one row for each case of either side."""

    table: pd.DataFrame
    """The fields of `CaseVerdict`."""
    base_cases: pd.DataFrame
    new_cases: pd.DataFrame
    base: Processes
    new: Processes
    estimate: Estimate


def judge(base: Evidence, new: Evidence, identity: Sequence[str], min_effect: float) -> Judgement:
    in_base, in_new = _aligned(base.cases, new.cases, list(identity))
    before, after = (
        side.cases.reindex(rows).reset_index(drop=True) for side, rows in ((base, in_base), (new, in_new))
    )
    old, now = base.processes.take(in_base), new.processes.take(in_new)
    found = estimate(old, now, min_effect)
    passed, failed, _ = outcomes(before["status"])
    passes, fails, _ = outcomes(after["status"])
    verdicts = np.select(
        [
            passed & passes,
            fails & ~failed,
            failed & passes,
            (passed | failed) & ~(passes | fails),
            passes | (in_base < 0),
        ],
        [found.verdicts, v.BROKEN, v.FIXED, v.MISSING, v.ADDED],
        v.SAME,
    )
    described = pd.concat([new.cases, base.cases.iloc[in_base[in_new < 0]]], ignore_index=True)
    table = described[list(DESCRIPTION)].assign(
        verdict=verdicts,
        ratio=np.exp(found.change),
        low=np.exp(found.low),
        high=np.exp(found.high),
        base_us=np.exp(found.base),
        new_us=np.exp(found.new),
        base_processes=found.base_count,
        new_processes=found.new_count,
        fails_gate=np.isin(verdicts, v.AGAINST),
        status=after["status"],
        note=_notes(before, after, verdicts, found),
        since=None,
    )
    return Judgement(table[COLUMNS], before, after, old, now, found)


def _aligned(base: pd.DataFrame, new: pd.DataFrame, identity: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each case's row on either side, or -1: the new side's cases in their order, and then the others."""
    both = pd.concat([new[identity], base[identity]], ignore_index=True).astype(object)
    case = both.groupby(identity, sort=False, dropna=False).ngroup().to_numpy()
    in_base, in_new = np.full((2, case.max(initial=-1) + 1), -1)
    in_new[case[: len(new)]] = np.arange(len(new))
    in_base[case[len(new) :]] = np.arange(len(base))
    return in_base, in_new


def _notes(before: pd.DataFrame, after: pd.DataFrame, verdicts: np.ndarray, found: Estimate) -> np.ndarray:
    """Later reasons are weightier, and replace earlier ones."""
    notes = np.full(len(after), "", dtype=object)
    passed, failed, _ = outcomes(before["status"])
    passes, fails, declined = outcomes(after["status"])
    for name in ("config", "implementation"):
        old, now = (side[name].fillna("").to_numpy(object) for side in (before, after))
        moved = passed & passes & (old != now)
        notes[moved] = [f"{name} was {each}" for each in old[moved]]
    unsteady = np.isin(verdicts, [v.UNDECIDED, v.SAME]) & (np.abs(found.machine) > CALM)
    notes[unsteady] = [
        f"the machine ran {np.exp(abs(each)):.2f}x {'slower' if each > 0 else 'faster'}"
        for each in found.machine[unsteady]
    ]
    notes[passes & (after["failures"] > 0).to_numpy()] = "failed once, and passed when run again"
    notes[failed & passes] = [f"was {each}" for each in before["status"][failed & passes]]
    notes[after["status"].isna().to_numpy()] = "not in the run"
    stopped = fails | declined
    for index, status, message in zip(
        np.flatnonzero(stopped), after["status"][stopped], after["message"][stopped].fillna(""), strict=True
    ):
        notes[index] = (
            f"{'still ' if fails[index] and failed[index] else ''}{status}: " + message.partition("\n")[0]
        )
    return notes


def case_verdicts(table: pd.DataFrame) -> list[v.CaseVerdict]:
    """What needs attention comes first."""
    table = table.assign(
        rank=table["verdict"].map(v.VERDICTS.index), size=-np.abs(np.log(table["ratio"].astype(float)))
    ).sort_values(["rank", "size"], kind="stable")
    columns = [table[name].astype(object).where(table[name].notna(), None).tolist() for name in COLUMNS]
    return [v.CaseVerdict(**dict(zip(COLUMNS, row, strict=True))) for row in zip(*columns, strict=True)]
