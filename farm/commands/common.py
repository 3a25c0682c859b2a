"""The public functions share this code, which reads their input and describes the run that they made."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from farm.core.errors import FarmError, log
from farm.core.masking import mask
from farm.core.settings import Settings
from farm.core.status import FAILURES, STATUSES, UNSUPPORTED

if TYPE_CHECKING:
    from farm.inputs.workload import Workload
    from farm.kernels.plugin_sources import Plugin
    from farm.store.runs.reading import StoredRun


Path = str | os.PathLike[str]
Files = Path | Sequence[Path]

_MOST_REJECTIONS_LOGGED = 1000


@dataclass(frozen=True)
class Run:
    """A Run describes a finished run. `farm.load(run)` gives its rows."""

    name: str
    location: str
    """This is the run's folder or URI."""
    counts: dict[str, int]
    """This counts the rows of each status."""
    rejected: int
    """This many input lines did not parse."""
    ran_no_solution: bool = field(default=False, kw_only=True, repr=False)
    """This is true if every answer in `solutions` was `unsupported`."""

    def __repr__(self) -> str:
        """Returns the fields, without the secrets that the location needs to be opened."""
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if value is not False)
        return mask(f"Run({', '.join(shown)})")

    @property
    def ok(self) -> bool:
        """This is true if no case failed, no line was rejected, and not all solutions were `unsupported`."""
        return not (
            self.rejected or self.ran_no_solution or any(status in FAILURES for status in self.counts)
        )

    def fast_p(self) -> list[dict[str, Any]]:
        """Scores the run's answers. Each dict is a line of `farm show --fast-p --format json`."""
        from farm.analysis.fast_p import fast_p_of

        return [score.record() for score in fast_p_of(open_run(self))]


@contextmanager
def load_workload(files: Files, settings: Settings) -> Iterator[tuple[Workload, list[Plugin]]]:
    """Loads the plugins, which may add ops, then reads the files and logs what was wrong with them."""
    from farm.kernels.plugins import plugins_loaded

    paths = check_paths(files, settings)
    with plugins_loaded(settings) as plugins:
        yield read_input(paths, settings, plugins), plugins


def check_paths(files: Files, settings: Settings) -> list[Path]:
    """Returns the files as a list. Refuses anything but paths and strings, and an empty input."""
    paths = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"files must be paths or commands as strings, not {type(path).__name__}")
    if not paths and not settings.problems and not (settings.model_config or settings.engine):
        raise FarmError("no files were given; name some command lists, or --problems")
    return paths


def read_input(paths: Sequence[Path], settings: Settings, plugins: Sequence[Plugin]) -> Workload:
    """Reads the files and problem sets, and logs the rejected lines. The plugins must be loaded."""
    from farm.inputs.reader import read_workload
    from farm.kernels.problem_sets.loading import listed_in

    sets = [plugin.problem_set for plugin in plugins if plugin.problem_set]
    listed = (
        entry for problem_set in sets if not problem_set.are_solutions for entry in listed_in(problem_set)
    )
    workload = read_workload(
        paths,
        dialect=settings.dialect,
        max_batch=settings.max_batch,
        table_dtype=settings.table_dtype,
        listed=listed,
        serving=settings,
    )
    for rejection in workload.rejected[:_MOST_REJECTIONS_LOGGED]:
        log.error("%s", rejection)
    if (unlisted := sum(file.rejected for file in workload.inputs) - _MOST_REJECTIONS_LOGGED) > 0:
        log.error("%d more lines were rejected", unlisted)
    for warning in workload.warnings:
        log.warning("%s", warning)
    if workload.config_files:
        from farm.commands.serving_run import fit_to_interpreter

        fit_to_interpreter(workload)
    return workload


def summarise_run(stored: StoredRun) -> Run:
    """Returns the `Run` that describes a stored run to the user."""
    counts = Counter(stored.rows(["status"])["status"].to_pylist())
    is_in_vain = False
    if stored.manifest.settings.solutions and counts[UNSUPPORTED]:
        from farm.analysis.fast_p import ran_no_solution

        is_in_vain = ran_no_solution(stored)
    return Run(
        stored.location.name,
        stored.location.address,
        {status: counts[status] for status in STATUSES if counts[status]},
        stored.rejected_lines,
        ran_no_solution=is_in_vain,
    )


def open_run(run: Run | StoredRun | Path, results: Path = "results") -> StoredRun:
    """Returns the stored run that is given by its folder, its URI or its name under `results`."""
    from farm.store.runs.reading import StoredRun, find_run

    if isinstance(run, StoredRun):
        return run
    return find_run(run.location if isinstance(run, Run) else run, results)
