"""Compares two runs, or two backends of one run."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from farm.analysis import changes
from farm.analysis.case_identity import identity_in_comparison
from farm.analysis.judging import Judgement, gather, judge, measurements
from farm.analysis.objections import object_to_two_sides, with_lasting_failures
from farm.analysis.rerun_advice import command_for_more, repeats_needed
from farm.core.errors import FarmError, check_choice
from farm.core.formatting import counted
from farm.core.verdicts import ADDED, INCOMPARABLE, MISSING, UNDECIDED, Comparison
from farm.store.gate.records import case_verdicts
from farm.store.runs.reading import StoredRun
from registry.implementation_record import REFERENCE


def compare_runs(
    base: StoredRun, new: StoredRun, min_effect: float, *, backends: Sequence[str] = (), force: bool = False
) -> Comparison:
    """Returns a verdict for each case of two runs.

    If `backends` are given, the other backends are left out. `force` compares the runs even if their devices or
    timing settings differ.
    """
    old, now = _rows(base), _rows(new)
    if base.manifest.timing_method != new.manifest.timing_method:
        raise FarmError(
            f"the times of {base.location} and {new.location} cannot be compared, as farm's own way of timing "
            f"changed between them ({changes.method_change(base.manifest, new.manifest)}). "
            "Measure both with one farm, or use farm ab"
        )
    obstacles = changes.obstacles(base.manifest, new.manifest)
    if obstacles and not force:
        has_one_timer = base.manifest.settings.timer == new.manifest.settings.timer
        advice = "--force compares them all the same" if has_one_timer else "Measure both with one --timer"
        raise FarmError(
            f"the times of {base.location} and {new.location} measure different things: "
            f"{'; '.join(obstacles)}. {advice}"
        )
    if backends:
        _check_backends(backends, pd.concat([old["backend"], now["backend"]]))
        old, now = (rows[rows["backend"].isin(backends)] for rows in (old, now))
    identity = identity_in_comparison([base.manifest, new.manifest], [old, now])
    if "kind" in identity and not set(old["kind"]) & set(now["kind"]):
        raise FarmError("the runs have several kinds of device and none in common, so cases cannot be paired")
    notes = [f"Compared on request, although {obstacle}." for obstacle in obstacles]
    if old["control_us"].notna().any() != now["control_us"].notna().any():
        notes.append(
            "One run is a nightly, which leaves out disturbed samples and so reads lower on a busy machine."
        )
    comparison = _compare_rows([base, new], [old, now], identity, min_effect)
    return replace(comparison, notes=notes + comparison.notes)


def compare_backends(run: StoredRun, backends: Sequence[str], min_effect: float) -> Comparison:
    """Returns a verdict for each case on two backends of one run.

    The first backend is the base. A run that has only two backends need not name them.
    """
    rows = _rows(run)
    _check_backends(backends, rows["backend"])
    present = [name for name in run.manifest.settings.backend if (rows["backend"] == name).any()]
    if len(backends or present) != 2:
        raise FarmError(
            "give two runs, or one run and two of its backends, as in --backend BASE --backend NEW; "
            f"{run.location} has {', '.join(present)}"
        )
    base, new = backends or present
    identity = [name for name in identity_in_comparison([run.manifest], [rows]) if name != "backend"]
    sides = [rows[rows["backend"] == name] for name in (base, new)]
    comparison = _compare_rows([run], sides, identity, min_effect)
    advice = f"farm ab --base backend={base} --new backend={new} measures both backends with one timer."
    notes = [*comparison.notes, advice] if INCOMPARABLE in comparison.counts else comparison.notes
    return replace(comparison, base=base, new=new, notes=notes)


def _compare_rows(
    runs: Sequence[StoredRun], sides: Sequence[pd.DataFrame], identity: list[str], min_effect: float
) -> Comparison:
    """Judges `sides`, which holds the base's rows and the new side's, and names the sides after the runs."""
    judgement = judge(gather(sides[0], identity), gather(sides[1], identity), identity, min_effect)
    if "kind" in identity and not all(run.manifest.settings.each_kind for run in runs):
        judgement = _allow_other_kinds(judgement, [name for name in identity if name != "kind"])
    repeats = repeats_needed(judgement, min_effect)
    table = with_lasting_failures(judgement.table)
    return Comparison(
        base=runs[0].location.name,
        new=runs[-1].location.name,
        min_effect=min_effect,
        cases=case_verdicts(table),
        objections=object_to_two_sides(table, judgement.base_cases["status"], _beside_reference(sides[1])),
        rejected_lines=runs[-1].rejected_lines,
        changes=changes.changes(*(changes.conditions(run.manifest) for run in (runs[0], runs[-1]))),
        notes=[note for run in runs for note in _caveats(run)],
        settle=list(dict.fromkeys(command_for_more(run, repeats) for run in runs)) if repeats else [],
    )


def _beside_reference(rows: pd.DataFrame) -> set[str]:
    """Returns the implementations that ran beside a problem's reference."""
    problems = rows["key"].isin(rows.loc[rows["implementation"] == REFERENCE, "key"])
    return set(rows.loc[problems, "implementation"].dropna()) - {REFERENCE}


def _rows(run: StoredRun) -> pd.DataFrame:
    rows = measurements(run)
    if rows.empty:
        raise FarmError(f"{run.location} has no measurements yet")
    return rows


def _check_backends(wanted: Sequence[str], column: pd.Series) -> None:
    for name in wanted:
        check_choice(name, sorted(column.unique()), "no rows have the backend")


def _allow_other_kinds(judgement: Judgement, identity: list[str]) -> Judgement:
    """Marks a case that only changed its kind of device as undecided, and not as missing or added.

    Without --each-kind, a case runs on any free device.
    """
    table = judgement.table.copy()
    sides = table.assign(old=judgement.base_cases["status"].notna(), now=table["status"].notna())
    in_both = sides.groupby(identity, dropna=False)[["old", "now"]].transform("any").all(axis=1)
    moved = in_both & table["verdict"].isin([ADDED, MISSING]) & (sides["old"] != sides["now"])
    note = "only one side ran it on this kind of device; use --each-kind"
    table.loc[moved, ["verdict", "fails_gate", "note"]] = UNDECIDED, False, note
    return replace(judgement, table=table)


def _caveats(run: StoredRun) -> list[str]:
    notes = []
    if (state := run.state) != "finished":
        notes.append(f"{run.location.name} is {state}, so it may lack cases.")
    if run.rejected_lines:
        notes.append(f"{run.location.name} rejected {counted(run.rejected_lines, 'line')} of its input.")
    if run.manifest.plan == "tune":
        notes.append(f"{run.location.name} is a tuning run; only its untuned defaults are compared.")
    return notes
