"""The public functions of the gate. Each imports what it needs when called."""

from collections.abc import Sequence
from dataclasses import replace

from farm.api import Path, Run
from farm.regress.verdicts import Comparison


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
    from farm.config import resolve
    from farm.regress.comparing import compare_backends, compare_runs
    from farm.regress.records import stored_verdicts, verdicts_header
    from farm.store.reading import find_run

    settings = resolve(config, {"min_effect": min_effect, "results": results})
    backends = [backend] if isinstance(backend, str) else list(backend)
    first, second = (
        find_run(run.location if isinstance(run, Run) else run, settings.results)
        for run in (base, base if new is None else new)
    )
    alone = first.location.path == second.location.path
    night = verdicts_header(second) if history and not backends else None
    if night and (new is None or night["previous"] == [first.location.name, first.manifest["created"]]):
        stored = stored_verdicts(second)
        if stored and min_effect in (None, stored.min_effect):
            note = "These are the night's own verdicts, against its baseline."
            return replace(stored, notes=[note, *stored.notes]) if new is not None else stored
    if new is None or (alone and len(backends) == 2):
        return compare_backends(first, backends, settings.min_effect)
    return compare_runs(first, second, settings.min_effect, backends=backends, force=force)
