"""The public functions. Each imports what it needs when called, so that `import farm` stays quick."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from farm.errors import FarmError
from farm.status import FAILURES, STATUSES

if TYPE_CHECKING:
    import pandas

    from farm.plugins import Plugin
    from farm.progress import ProgressCallback
    from farm.settings import Settings
    from farm.store.reading import StoredRun
    from farm.workloads import Workload

log = logging.getLogger("farm")

Path = str | os.PathLike[str]
Files = Path | Sequence[Path]

_MOST_REJECTIONS_LOGGED = 1000
_CONFIRMING_PROCESSES = 2


@dataclass(frozen=True)
class Run:
    """A finished run. `farm.load(run)` gives its rows."""

    name: str
    location: str
    """Its folder or URI."""
    counts: dict[str, int]
    """Rows by status."""
    rejected: int
    """How many input lines did not parse."""

    @property
    def ok(self) -> bool:
        """No case failed and no line was rejected."""
        return not self.rejected and not any(status in FAILURES for status in self.counts)


@dataclass(frozen=True)
class Tuning(Run):
    """A finished search. Its rows are the trials."""

    cases: list[dict[str, Any]]
    """Verdict, winner and gain per case and kind of device, as `farm tune --format json` prints them."""

    @property
    def ok(self) -> bool:
        """No line was rejected and no case failed. A candidate that fails is part of searching."""
        return not self.rejected and not any(case["status"] in FAILURES for case in self.cases)


def parse(files: Files, *, config: Path | None = None, **settings: Any) -> Workload:
    """The distinct cases in command lists, with the lines that were rejected. Nothing runs."""
    from farm.config import resolve

    with loaded(files, resolve(config, settings)) as (workload, _):
        return workload


def run(
    files: Files, *, config: Path | None = None, on_progress: ProgressCallback | None = None, **settings: Any
) -> Run:
    """Checks and times every case. Settings are named as the flags of `farm run`, with underscores.

    A case that fails is a row, not an exception. `FarmError` means that the run could not go on.
    """
    from farm import plan
    from farm.config import resolve
    from farm.coordinator.session import open_session

    resolved = resolve(config, settings)
    with loaded(files, resolved) as (workload, plugins):
        plan.check(workload, resolved)
        with open_session("run", workload, resolved, plugins, on_progress) as session:
            session.execute(list(plan.measurements(workload.cases, resolved)))
    return outcome(session.run)


def autotune(
    files: Files, *, config: Path | None = None, on_progress: ProgressCallback | None = None, **settings: Any
) -> Tuning:
    """Searches for each case's fastest kernel. Settings are named as the flags of `farm tune`."""
    from farm import plan
    from farm.config import resolve
    from farm.coordinator.session import open_session
    from farm.tune.budget import Budget, within_budget
    from farm.tune.outcomes import outcomes
    from farm.tune.progress import SearchProgress
    from farm.tune.search import Search

    # A winner holds for one kind of device, so each kind has a search of its own.
    resolved = replace(
        resolve(config, settings, repeats=_CONFIRMING_PROCESSES), each_kind=True, tuning_db=None
    )
    budget = Budget(resolved := within_budget(resolved))
    progress = SearchProgress(on_progress, budget)
    with loaded(files, resolved) as (workload, plugins):
        plan.check(workload, resolved)
        with open_session("tune", workload, resolved, plugins, progress) as session:
            Search(session, workload.cases, budget, progress).run()
    return Tuning(**vars(outcome(session.run)), cases=[each.record() for each in outcomes(session.run)])


def load(run: Run | Path, *, results: Path = "results") -> pandas.DataFrame:
    """The rows of a run, finished or not, given by its folder, its URI or its name under `results`."""
    from farm.store.reading import find_run

    return find_run(run.location if isinstance(run, Run) else run, results).rows().to_pandas()


def export(
    runs: Run | Path | Sequence[Run | Path],
    output: Path,
    *,
    format: str | None = None,
    target: str | None = None,
    plugin: Sequence[Path] = (),
    results: Path = "results",
) -> None:
    """Merges tuning runs and earlier databases into one, in the format that `output`'s extension names."""
    listed = [runs] if isinstance(runs, Run | str | os.PathLike) else runs
    sources = [each.location if isinstance(each, Run) else os.fspath(each) for each in listed]

    from farm.database import exporting

    exporting.export(
        sources,
        os.fspath(output),
        format,
        os.fspath(results),
        target=target,
        plugins=[os.fspath(each) for each in plugin],
    )


def load_kernel(command: str, *, config: Path | None = None, **settings: Any) -> Callable[..., Any]:
    """One case's kernel from the cache, as a function of its input tensors. Nothing is compiled.

    Settings are those that `farm cache build` had, such as `cache` and `backend`. `FarmError` explains a miss.
    """
    from farm.cache import loading
    from farm.config import resolve

    return loading.load_kernel(command, resolve(config, settings))


@contextmanager
def loaded(files: Files, settings: Settings) -> Iterator[tuple[Workload, list[Plugin]]]:
    """Loads the plugins, which may add ops, then reads the files and logs what was wrong with them."""
    from farm.plugins import plugins_loaded
    from farm.workloads import read_workload

    paths = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                f"files must be paths, not {type(path).__name__}; write the commands to a file first"
            )
    if not paths:
        raise FarmError("no files were given")
    with plugins_loaded(settings.plugin) as plugins:
        workload = read_workload(paths, dialect=settings.dialect, max_batch=settings.max_batch)
        for rejection in workload.rejected[:_MOST_REJECTIONS_LOGGED]:
            log.error("%s", rejection)
        if (unlisted := sum(each.rejected for each in workload.inputs) - _MOST_REJECTIONS_LOGGED) > 0:
            log.error("%d more lines were rejected", unlisted)
        for warning in workload.warnings:
            log.warning("%s", warning)
        yield workload, plugins


def outcome(stored: StoredRun) -> Run:
    counts = Counter(stored.rows(["status"])["status"].to_pylist())
    return Run(
        stored.location.name,
        stored.location.address,
        {status: counts[status] for status in STATUSES if counts[status]},
        stored.rejected_lines,
    )
