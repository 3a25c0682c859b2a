"""This module compares two sides, for `farm ab` and for a night with --base."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from farm.analysis import changes
from farm.analysis.gate.case_selector import NamedCases
from farm.analysis.objections import object_to_two_sides
from farm.analysis.pairing import software_of
from farm.commands.common import Files
from farm.commands.two_sides.measuring import PairedResults, open_pair_runner
from farm.commands.two_sides.sides import SidePlan, parse_side, pin_revision
from farm.commands.two_sides.tree_files import WorkingFiles
from farm.core.command_line import bisect_command, command_of
from farm.core.errors import FarmError
from farm.core.formatting import counted
from farm.core.masking import mask_variable, masked
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.core.status import FAILURES, UNSUPPORTED
from farm.core.trials import BASE, NEW
from farm.core.verdicts import UNDECIDED, Comparison
from farm.engine.cluster import Connect
from farm.engine.session import Session
from farm.host.repository import SHALLOW_ADVICE, Repository
from farm.store.checkouts import Checkouts
from farm.store.gate.records import case_verdicts
from farm.store.runs.reading import StoredRun


@dataclass(frozen=True)
class BothSides:
    """BothSides holds the base side and the new side of a comparison, ready to run."""

    settings: Settings
    """These name each revision by its commit, so that a run is not resumed after a branch has moved."""
    base: SidePlan
    new: SidePlan
    commits: tuple[str, str] | None = None
    """These are the good and the bad commit, if one could bisect between the sides."""
    checkouts: Checkouts | None = None
    """This keeps the sides' checkouts from being deleted, until they have been measured."""
    history_note: str | None = None
    """If a case gets worse, this says why a bisection may not find the cause."""

    def known_failures(self) -> NamedCases:
        """Returns the cases that may fail. Their commands may name ops that the new side's plugins add."""
        with self.new.load_plugins() if self.settings.known_failures else contextlib.nullcontext():
            return NamedCases(self.settings.known_failures, self.settings)


def prepare_sides(settings: Settings) -> BothSides:
    """Parses --base and --new, and checks out and builds the revisions that they name."""
    base, new = (parse_side(role, getattr(settings, role), settings) for role in (BASE, NEW))
    if not (base.revision or new.revision):
        if settings.build:
            raise FarmError("--build builds a revision, but no side has a rev=")
        return BothSides(settings, base, new)
    checkouts = Checkouts(settings)
    repository = checkouts.repository
    base, new = (
        replace(side, revision=side.revision and repository.commit(side.revision)) for side in (base, new)
    )
    good, bad = (side.revision or repository.commit("HEAD") for side in (base, new))
    settings = replace(
        settings,
        base=pin_revision(settings.base, base.revision),
        new=pin_revision(settings.new, new.revision),
    )
    ends = (good, bad) if good != bad and repository.is_ancestor(good, bad) else None
    try:
        working_files = WorkingFiles(repository.root, [base.settings, new.settings])
        base, new = base.check_out(checkouts, working_files), new.check_out(checkouts, working_files)
    except BaseException:
        checkouts.release()
        raise
    checkouts.prune()
    note = _history_note(repository, base, new, is_unrelated=good != bad and not ends)
    return BothSides(settings, base, new, ends, checkouts, note)


def _history_note(repository: Repository, base: SidePlan, new: SidePlan, *, is_unrelated: bool) -> str | None:
    if is_unrelated and repository.is_shallow():
        return f"farm bisect needs the commits between the sides, but {SHALLOW_ADVICE}."
    if not (base.revision and new.revision) and repository.has_uncommitted_changes():
        return "The working files have changes that are not committed, and farm bisect measures only commits."
    return None


@contextlib.contextmanager
def measure_sides(
    command: str, files: Files, sides: BothSides, on_progress: ProgressCallback | None, connect: Connect
) -> Iterator[tuple[Session, PairedResults]]:
    """Measures every case on both sides, and keeps the session open for the block."""
    try:
        codes = sides.base.code(), sides.new.code()
        with open_pair_runner(
            command, files, sides.settings, sides.base, sides.new, on_progress, connect
        ) as runner:
            yield runner.session, runner.measure(*codes)
    finally:
        if sides.checkouts:
            sides.checkouts.release()


def build_comparison(
    run: StoredRun, sides: BothSides, measured: PairedResults, table: pd.DataFrame
) -> Comparison:
    """Returns the comparison to show to the user.

    `table` holds the measured verdicts, after `apply_paired_gate`.
    """
    settings, judgement = sides.settings, measured.judgement
    before, after = (
        software | _describe_side(side)
        for software, side in zip(software_of(measured.rows), (sides.base, sides.new), strict=True)
    )
    notes, base_statuses = [], judgement.base_cases["status"]
    base_names = set(judgement.base_cases["implementation"][base_statuses != UNSUPPORTED].dropna())
    if base_names and base_names != set(table["implementation"][table["status"] != UNSUPPORTED].dropna()):
        notes.append(f"The base side ran {', '.join(sorted(base_names))}.")
    if failing := (table["status"].isin(FAILURES) & base_statuses.isin(FAILURES)).sum():
        notes.append(f"{counted(failing, 'case')} failed on both sides, and could not be compared.")
    if before == after:
        notes.append("The two sides are alike, so this measures only noise.")
    if sides.history_note and table["fails_gate"].any():
        notes.append(sides.history_note)
    with_more_pairs = replace(
        run.manifest, settings=replace(settings, max_pairs=min(1000, 3 * settings.max_pairs))
    )
    return Comparison(
        base=_label(settings.base, BASE, beside_revision=bool(sides.new.revision)),
        new=_label(settings.new, NEW, beside_revision=bool(sides.base.revision)),
        min_effect=settings.min_effect,
        max_undecided=settings.max_undecided,
        cases=case_verdicts(table),
        changes=changes.changes(before, after),
        notes=notes,
        objections=object_to_two_sides(table, base_statuses, measured.own),
        rejected_lines=run.rejected_lines,
        settle=[command_of("ab", with_more_pairs)] if (table["verdict"] == UNDECIDED).any() else [],
        geomean_interval=judgement.geomean_interval,
        total_interval=judgement.total_interval,
        bisect=bisect_command(run.manifest, *sides.commits)
        if sides.commits and table["fails_gate"].any()
        else None,
    )


def _label(words: tuple[str, ...], role: str, *, beside_revision: bool) -> str:
    if not words:
        return "the working files" if beside_revision else f"the {role} side"
    return " ".join(word[:16] if word.startswith("rev=") else word for word in masked(words))


def _describe_side(side: SidePlan) -> dict[str, str]:
    settings = side.settings
    stated = {
        "revision": side.revision and side.revision[:12],
        "interpreter": side.python,
        "backend": " ".join(settings.backend),
        "implementation": settings.implementation,
        "knobs": " ".join(settings.knob),
        **{f"env.{name}": mask_variable(name, value) for name, value in side.variables},
        **{file.origin.rpartition("/")[2]: file.digest for file in side.digests()},
    }
    return {name: value for name, value in stated.items() if value}
