"""This module concludes a night, and adds it to its series."""

from collections.abc import Collection, Sequence

import numpy as np

from farm.analysis import changes
from farm.analysis.gate.evaluation import GateEvaluation
from farm.analysis.objections import object_to_night
from farm.analysis.rerun_advice import repeats_needed
from farm.core.command_line import command_of
from farm.core.formatting import counted
from farm.core.manifest import RunSetup
from farm.core.masking import shell_command
from farm.core.verdicts import REGRESSED, Comparison
from farm.stats.across_processes import CALM
from farm.store.gate.ledger import Ledger, write_ledger
from farm.store.gate.records import (
    COLUMNS,
    LedgerHeader,
    case_verdicts,
    read_record,
    stored_verdicts,
    verdicts_header,
    write_verdicts,
)
from farm.store.gate.series import Series, series_named
from farm.store.runs.reading import StoredRun


def recorded_verdicts(run: StoredRun) -> Comparison | None:
    """Returns the verdicts of a night that was added to its series before it was interrupted.

    Such a night must not be added twice.
    """
    if (verdicts := verdicts_header(run)) is None or verdicts.series is None:
        return None
    series = series_named(run.location.parent, verdicts.series)
    if verdicts.entry not in series.numbers():
        return None
    header = read_record(series.ledger_file(verdicts.entry), LedgerHeader)[1]
    is_this_night = (header.night, header.created) == (run.location.name, run.manifest.created)
    return stored_verdicts(run) if is_this_night else None


def record_night(
    run: StoredRun,
    series: Series,
    gate: GateEvaluation,
    baseline: Ledger,
    identity: list[str],
    own: Collection[str],
    passed_over: Sequence[str],
) -> Comparison:
    """Returns the verdicts of an unpaired night, after adding it to the series. The caller holds the series's lock.

    `own` names the user's implementations, and `passed_over` says why similar series were not continued.
    """
    manifest, night, min_effect = run.manifest, run.location.name, run.manifest.settings.min_effect
    before, after = series.latest_header(), gate.ledger(gate.verdicts(night))
    repeats = repeats_needed(gate.judgement, min_effect)
    objections, unaccepted = object_to_night(after.table, own), list(before.unaccepted if before else [])
    if passed_over:
        unaccepted.append(
            f"{night} began the series {series.name}, so it was compared with nothing. {' '.join(passed_over)} "
            "Accept the new baseline, or choose a history with --series."
        )
    if before and before.run.timing_method != manifest.timing_method:
        objections.append(
            f"farm's own way of timing has changed ({changes.method_change(before.run, manifest)}), so no time "
            "was compared. This night sets a new baseline, and the next one is judged against it."
        )
        if regressed := int((baseline.table["verdict"] == REGRESSED).sum()):
            unaccepted.append(
                f"{counted(regressed, 'case')} had regressed when {night} set a new baseline, which includes "
                "that slowdown. Accept the new baseline, or look into it with farm ab."
            )
    comparison = Comparison(
        base="its baseline",
        new=night,
        min_effect=min_effect,
        max_undecided=manifest.settings.max_undecided,
        cases=case_verdicts(after.table),
        changes=changes.changes(
            changes.conditions(before.run if before else manifest), changes.conditions(manifest)
        ),
        notes=_compose_notes(run, series, gate),
        settle=[command_of("nightly", manifest, "--repeats", str(repeats))] if repeats else [],
        objections=objections + unaccepted,
        rejected_lines=run.rejected_lines,
    )
    add_to_series(run, series, comparison, after, identity, unaccepted)
    return comparison


def add_to_series(
    run: StoredRun,
    series: Series,
    comparison: Comparison,
    after: Ledger,
    identity: list[str],
    unaccepted: Sequence[str] = (),
) -> None:
    """Writes the night's verdicts, and the series's next ledger."""
    manifest, number, before = run.manifest, series.latest() + 1, series.latest_header()
    setup = RunSetup(**{name: getattr(manifest, name) for name in RunSetup.__dataclass_fields__})
    header = LedgerHeader(
        night=comparison.new,
        created=manifest.created,
        identity=identity,
        run=setup,
        unaccepted=list(unaccepted),
    )
    previous = (before.night, before.created) if before else None
    # The verdicts are written first. They name the ledger, so a resumed night can see that it was recorded.
    write_verdicts(
        run.location, after.table[COLUMNS], comparison, series=series.name, entry=number, previous=previous
    )
    write_ledger(series.ledger_file(number), after, header)


def _compose_notes(run: StoredRun, series: Series, gate: GateEvaluation) -> list[str]:
    notes = []
    if not series.latest():
        notes.append(f"This is the first night of the series {series.name}, and sets its baseline.")
    estimate = gate.judgement.estimate
    machine = estimate.machine[np.isfinite(estimate.change)]
    if len(machine) and abs(shift := np.median(machine)) > CALM:
        notes.append(
            f"The machine ran {np.exp(abs(shift)):.2f}x {'slower' if shift > 0 else 'faster'} than at the baseline, "
            "which can leave cases undecided. "
            f"If that is for good: farm accept {shell_command([str(run.location)])} --all"
        )
    return notes
