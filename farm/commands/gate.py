"""`farm.compare`, `farm.nightly` and `farm.accept`"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.commands.common import Files, Path, Run, open_run, summarise_run
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.errors import FarmError
from farm.core.progress import ProgressCallback
from farm.core.settings import PAIRED_MIN_EFFECT
from farm.core.verdicts import CaseVerdict, Comparison


@dataclass(frozen=True)
class Night:
    run: Run
    comparison: Comparison
    """Each case against its baseline."""

    @property
    def ok(self) -> bool:
        """No case fails the gate and no line was rejected."""
        return self.comparison.ok and not self.run.rejected


@type_checked
def compare(
    base: Run | Path,
    new: Run | Path | None = None,
    *,
    backend: str | Sequence[str] = (),
    min_effect: float | None = None,
    force: bool = False,
    history: bool = True,
    results: Path | None = None,
    config: Path | None = None,
) -> Comparison:
    """A verdict for each case of two runs, or of two backends of one run.

    For two consecutive nights it gives the later one's own verdicts, which draw on all earlier nights;
    `history=False` judges by the two runs' rows alone.
    """
    from farm.analysis.comparing import compare_backends, compare_runs
    from farm.store.gate.records import stored_verdicts, verdicts_header

    settings = resolve(config, {"min_effect": min_effect, "results": results})
    backends = [backend] if isinstance(backend, str) else list(backend)
    first, second = (open_run(run, settings.results) for run in (base, base if new is None else new))
    alone = first.location.path == second.location.path
    night = verdicts_header(second) if history and not backends else None
    if night and (new is None or night.previous == (first.location.name, first.manifest.created)):
        stored = stored_verdicts(second)
        if stored and min_effect in (None, stored.min_effect):
            note = "These are the night's own verdicts, against its baseline."
            return replace(stored, notes=[note, *stored.notes]) if new is not None else stored
    if new is None or (alone and len(backends) == 2):
        return compare_backends(first, backends, settings.min_effect)
    return compare_runs(first, second, settings.min_effect, backends=backends, force=force)


@type_checked
def nightly(
    files: Files = (),
    *,
    output: Path | None = None,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Night:
    """Runs the cases and judges them against their history. Settings are named as the flags of `farm nightly`.

    junit.xml, summary.md and report.html go into the run's folder, and into the folder `output` too.
    """
    from farm.commands.ci_files import cleared_folders, write_outputs
    from farm.commands.night import refuse_if_over, run_night

    resolved = resolve(config, settings)
    if resolved.base:
        resolved = resolve(config, settings, min_effect=PAIRED_MIN_EFFECT)
    refuse_if_over(resolved)
    copies = cleared_folders(output)
    run, comparison = run_night(files, resolved, on_progress)
    write_outputs(run, comparison, copies)
    return Night(summarise_run(run), comparison)


@type_checked
def accept(
    night: Run | Path | None = None,
    *,
    cases: str | Sequence[str] = (),
    everything: bool = False,
    results: Path | None = None,
    config: Path | None = None,
) -> list[CaseVerdict]:
    """Takes what fails the gate as the new baseline, or only `cases` (keys or commands), or `everything`.

    `night` is the latest of its series, and may be left out if `results` has one series. Gives what was accepted.
    """
    from farm.analysis.gate import accepting
    from farm.store.location import open_location

    if cases and everything:
        raise FarmError("give --case or --all, not both")
    root = resolve(config, {"results": results}).results
    if night is None:
        series = accepting.only_series(open_location(root))
    else:
        series = accepting.series_ending_in(open_run(night, root))
    return accepting.accept(series, [cases] if isinstance(cases, str) else cases, everything=everything)
