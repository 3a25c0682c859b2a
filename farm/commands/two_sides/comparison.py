"""Compares two sides, for `farm ab` and for a night with --base."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis import changes
from farm.analysis.pairing import software_of
from farm.commands.common import Files
from farm.commands.two_sides.measuring import Measured, open_pairing
from farm.commands.two_sides.sides import Side, side_from
from farm.core.command_line import bisect_command, command_of
from farm.core.errors import FarmError
from farm.core.formatting import counted
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.status import FAILURES
from farm.core.trials import BASE, NEW
from farm.core.verdicts import UNDECIDED, Comparison
from farm.engine.cluster import Connect
from farm.engine.session import Session
from farm.store.checkouts import Checkouts
from farm.store.gate.records import case_verdicts
from farm.store.runs.reading import StoredRun


@dataclass(frozen=True)
class Sides:
    settings: Settings
    """With each revision as its commit, so that a run is not resumed after a branch has moved."""
    base: Side
    new: Side
    commits: tuple[str, str] | None = None
    """The two ends to bisect between."""


def sides_of(settings: Settings) -> Sides:
    base, new = (side_from(role, getattr(settings, role), settings) for role in (BASE, NEW))
    if not (base.revision or new.revision):
        if settings.build:
            raise FarmError("--build builds a revision, but no side has a rev=")
        return Sides(settings, base, new)
    checkouts = Checkouts(settings)
    repository = checkouts.repository
    base, new = (
        replace(each, revision=each.revision and repository.commit(each.revision)) for each in (base, new)
    )
    pinned = {
        each.role: tuple(
            f"rev={each.revision}" if word.startswith("rev=") else word
            for word in getattr(settings, each.role)
        )
        for each in (base, new)
    }
    good, bad = (each.revision or repository.commit("HEAD") for each in (base, new))
    settings = replace(settings, base=pinned[BASE], new=pinned[NEW])
    ends = (good, bad) if good != bad and repository.is_ancestor(good, bad) else None
    return Sides(settings, base.checked_out(checkouts), new.checked_out(checkouts), ends)


@contextlib.contextmanager
def measured_sides(
    command: str, files: Files, sides: Sides, on_progress: ProgressCallback | None, connect: Connect
) -> Iterator[tuple[Session, Measured]]:
    codes = sides.base.code(), sides.new.code()
    with open_pairing(command, files, sides.settings, sides.base, sides.new, on_progress, connect) as pairing:
        yield pairing.session, pairing.measure(*codes)


def comparison_of(run: StoredRun, sides: Sides, measured: Measured, table: pd.DataFrame) -> Comparison:
    """`table` is the measured verdicts, as the caller has excused or dated them."""
    settings, judgement = sides.settings, measured.judgement
    before, after = (
        software | _choices(side)
        for software, side in zip(software_of(measured.rows), (sides.base, sides.new), strict=True)
    )
    notes = []
    if failing := (table["status"].isin(FAILURES) & judgement.base_statuses.isin(FAILURES)).sum():
        notes.append(f"{counted(failing, 'case')} failed on both sides, and could not be compared.")
    if before == after:
        notes.append("The two sides are alike, so this measures only noise.")
    if run.rejected_lines:
        notes.append(f"{counted(run.rejected_lines, 'line')} of the input did not parse.")
    more = replace(run.manifest, settings=replace(settings, max_pairs=min(1000, 3 * settings.max_pairs)))
    return Comparison(
        base=_label(settings.base, BASE),
        new=_label(settings.new, NEW),
        min_effect=settings.min_effect,
        max_undecided=settings.max_undecided,
        cases=case_verdicts(table),
        changes=changes.changes(before, after),
        notes=notes,
        settle=[command_of("ab", more)] if (table["verdict"] == UNDECIDED).any() else [],
        geomean_interval=judgement.geomean_interval,
        total_interval=judgement.total_interval,
        bisect=bisect_command(run.manifest, *sides.commits)
        if sides.commits and table["fails_gate"].any()
        else None,
    )


def _label(words: tuple[str, ...], role: str) -> str:
    return " ".join(word[:16] if word.startswith("rev=") else word for word in words) or f"the {role} side"


def _choices(side: Side) -> dict[str, str]:
    settings = side.settings
    stated = {
        "revision": side.revision and side.revision[:12],
        "interpreter": side.python,
        "backend": " ".join(settings.backend),
        "implementation": settings.implementation,
        "knobs": " ".join(settings.knob),
        **{f"env.{name}": value for name, value in side.variables},
        **{each.origin.rpartition("/")[2]: each.digest for each in side.digests()},
    }
    return {name: value for name, value in stated.items() if value}
