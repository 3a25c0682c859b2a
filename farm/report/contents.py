"""Gathers everything that a report says about a run."""

from dataclasses import asdict
from typing import Any

from farm.report.backends import side_by_side
from farm.report.changes import with_changes
from farm.report.entries import entries_of
from farm.report.failures import causes_of
from farm.report.history import packed_history
from farm.report.payload import payload
from farm.report.roofline import rooflines, with_roofs
from farm.report.spending import spending
from farm.report.tuning import Tuning
from farm.status import UNSUPPORTED
from farm.store.reading import StoredRun
from farm.tune.outcomes import is_tuning_run
from farm.tune.trials import CANDIDATE


def contents(
    run: StoredRun, base: StoredRun | None, min_effect: float
) -> tuple[dict[str, Any], dict[str, Any], dict[str, bytes]]:
    """What the templates show, what the scripts read, and their packed arrays."""
    manifest, stored = run.manifest, run.rows()
    ceilings = manifest.get("ceilings", {})
    tuning = Tuning(stored, manifest) if is_tuning_run(run) else None
    entries = entries_of(tuning.rows if tuning else stored)
    table, changes = with_changes(run, base, entries.table, min_effect)
    table = with_roofs(table, ceilings)
    history, nights = packed_history(run, table)
    if tuning:
        table = tuning.with_gains(table)
    untuned = table[table["role"] != CANDIDATE] if tuning else table

    shown: dict[str, Any] = {
        "run": run,
        "state": run.state,
        "jobs_done": len(stored["job"].unique()),
        "cases": table["key"].nunique(),
        "entries": len(table),
        "statuses": table["status"].value_counts().to_dict(),
        "kinds": table["kind"].unique().tolist(),
        "backends": table["backend"].unique().tolist(),
        "failures": causes_of(table[table["failed"]], manifest),
        "unsupported": causes_of(table[table["status"] == UNSUPPORTED], manifest),
        "min_effect": min_effect,
        "changes": changes,
        "history": history,
        "sides": [] if tuning else side_by_side(table, manifest["settings"]["backend"], min_effect),
        "spending": spending(untuned),
        "gains": tuning.gains(table) if tuning else [],
        "failed_candidates": tuning.failed_candidates if tuning else None,
        "rooflines": rooflines(table, ceilings),
    }
    data, samples = payload(entries, table, manifest)
    data |= {
        "changes": changes and {"points": changes.points, "min_effect": changes.comparison.min_effect},
        "history": history,
        "backend_pairs": [each.pairs for each in shown["sides"]],
        "by_op": [list(each.by_op.items()) for each in shown["spending"]],
        "rooflines": [asdict(each) | {"furthest": None} for each in shown["rooflines"]],
        "winners": [
            [entry for entry, outcome in each.best[:12] if outcome.is_win] for each in shown["gains"]
        ],
        "searches": tuning.searches() if tuning else [],
    }
    return shown, data, {"samples": samples, "history": nights}
