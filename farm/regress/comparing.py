"""Compares two runs, or two backends of one run."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from farm.errors import FarmError
from farm.regress import changes
from farm.regress.evidence import gather, measurements
from farm.regress.judging import Judgement, case_verdicts, judge
from farm.regress.settling import command_for_more, repeats_needed
from farm.regress.verdicts import ADDED, MISSING, UNDECIDED, Comparison
from farm.store.reading import StoredRun
from farm.wording import counted
from registry.errors import suggestion


def compare_runs(
    base: StoredRun, new: StoredRun, min_effect: float, *, backends: Sequence[str] = (), force: bool = False
) -> Comparison:
    """`backends` leaves the others out. `force` compares other devices or timing settings all the same."""
    old, now = _rows(base), _rows(new)
    obstacles = changes.obstacles(base.manifest, new.manifest)
    if obstacles and not force:
        raise FarmError(
            f"the times of {base.location} and {new.location} measure different things: "
            f"{'; '.join(obstacles)}. --force compares them all the same"
        )
    if backends:
        _check_backends(backends, pd.concat([old["backend"], now["backend"]]))
        old, now = (rows[rows["backend"].isin(backends)] for rows in (old, now))
    identity = ["key", "backend", *_further_identity(base, new)]
    if "kind" in identity and not set(old["kind"]) & set(now["kind"]):
        raise FarmError("the runs have several kinds of device and none in common, so cases cannot be paired")
    judgement = judge(gather(old, identity), gather(now, identity), identity, min_effect)
    if "kind" in identity and not all(run.manifest["settings"].get("each_kind") for run in (base, new)):
        judgement = _forgiving_other_kinds(judgement, [name for name in identity if name != "kind"])
    notes = [f"Compared on request, although {obstacle}." for obstacle in obstacles]
    if old["control_us"].notna().any() != now["control_us"].notna().any():
        notes.append(
            "One run is a nightly, which leaves out disturbed samples and so reads lower on a busy machine."
        )
    repeats = repeats_needed(judgement, min_effect)
    return Comparison(
        base=base.location.name,
        new=new.location.name,
        min_effect=min_effect,
        cases=case_verdicts(judgement.table),
        changes=changes.changes(changes.conditions(base.manifest), changes.conditions(new.manifest)),
        notes=notes + _shortcomings(base) + _shortcomings(new),
        settle=list(dict.fromkeys(command_for_more(run, repeats) for run in (base, new))) if repeats else [],
    )


def compare_backends(run: StoredRun, backends: Sequence[str], min_effect: float) -> Comparison:
    """The first backend is the base. A run that has just two need not name them."""
    rows = _rows(run)
    _check_backends(backends, rows["backend"])
    present = [name for name in run.manifest["settings"]["backend"] if (rows["backend"] == name).any()]
    if len(backends or present) != 2:
        raise FarmError(
            "give two runs, or one run and two of its backends, as in --backend BASE --backend NEW; "
            f"{run.location} has {', '.join(present)}"
        )
    base, new = backends or present
    identity = ["key", *_further_identity(run)]
    sides = (gather(rows[rows["backend"] == name], identity) for name in (base, new))
    judgement = judge(next(sides), next(sides), identity, min_effect)
    if "kind" in identity and not run.manifest["settings"].get("each_kind"):
        judgement = _forgiving_other_kinds(judgement, [name for name in identity if name != "kind"])
    repeats = repeats_needed(judgement, min_effect)
    return Comparison(
        base=base,
        new=new,
        min_effect=min_effect,
        cases=case_verdicts(judgement.table),
        changes=[],
        notes=_shortcomings(run),
        settle=[command_for_more(run, repeats)] if repeats else [],
    )


def _rows(run: StoredRun) -> pd.DataFrame:
    rows = measurements(run)
    if rows.empty:
        raise FarmError(f"{run.location} has no measurements yet")
    return rows


def _check_backends(wanted: Sequence[str], column: pd.Series) -> None:
    present = sorted(column.unique())
    for name in wanted:
        if name not in present:
            raise FarmError(
                f"no rows have the backend {name}{suggestion(name, present) or '; choose from ' + ', '.join(present)}"
            )


def _further_identity(*runs: StoredRun) -> list[str]:
    """Unless a run has several, another implementation is still the same case, and may be why it is slower."""
    several_kinds = any(len({kind for kind, _ in changes.devices(run.manifest)}) > 1 for run in runs)
    every = any(run.manifest["settings"].get("implementation") == "all" for run in runs)
    return ["kind"] * several_kinds + ["implementation"] * every


def _forgiving_other_kinds(judgement: Judgement, identity: list[str]) -> Judgement:
    """Where cases went to whichever device was free, one that ran elsewhere this time has not disappeared."""
    table = judgement.table.copy()
    sides = table.assign(old=judgement.base_cases["status"].notna(), now=table["status"].notna())
    in_both = sides.groupby(identity, dropna=False)[["old", "now"]].transform("any").all(axis=1)
    moved = in_both & table["verdict"].isin([ADDED, MISSING]) & (sides["old"] != sides["now"])
    table.loc[moved, ["verdict", "fails_gate", "note"]] = (
        UNDECIDED,
        False,
        "only one side ran it on this kind of device; use --each-kind",
    )
    return replace(judgement, table=table)


def _shortcomings(run: StoredRun) -> list[str]:
    notes = []
    if (state := run.state) != "finished":
        notes.append(f"{run.location.name} is {state}, so it may lack cases.")
    if run.rejected_lines:
        notes.append(f"{run.location.name} rejected {counted(run.rejected_lines, 'line')} of its input.")
    if run.manifest.get("plan") == "tune":
        notes.append(f"{run.location.name} is a tuning run; only its untuned defaults are compared.")
    return notes
