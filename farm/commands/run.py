"""`farm.parse`, `farm.run`, `farm.autotune`, `farm.load` and `farm.load_kernel`"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from farm.commands.common import Files, Path, Run, loaded, opened, outcome
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback
from farm.core.status import FAILURES

if TYPE_CHECKING:
    import pandas

    from farm.inputs.workload import Workload
_CONFIRMING_PROCESSES = 2


@type_checked
def parse(files: Files = (), *, config: Path | None = None, **settings: Any) -> Workload:
    """The distinct cases in command lists, with the lines that were rejected. Nothing runs."""
    with loaded(files, resolve(config, settings)) as (workload, _):
        return workload


@type_checked
def run(
    files: Files = (),
    *,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Run:
    """Checks and times every case. Settings are named as the flags of `farm run`, with underscores.

    A case that fails is a row, not an exception. `FarmError` means that the run could not go on.
    """
    from farm.commands import plan
    from farm.engine.session import open_session

    resolved = resolve(config, settings)
    with loaded(files, resolved) as (workload, plugins):
        plan.check(workload, resolved)
        plan.point_out_idle_implementations(workload.cases, resolved)
        with open_session("run", workload, resolved, plugins, on_progress) as session:
            session.execute(list(plan.measurements(workload.cases, resolved)))
    return outcome(session.run)


@type_checked
def load(run: Run | Path, *, results: Path = "results") -> pandas.DataFrame:
    """The rows of a run, finished or not, given by its folder, its URI or its name under `results`."""
    return opened(run, results).rows().to_pandas()


@type_checked
def load_kernel(command: str, *, config: Path | None = None, **settings: Any) -> Callable[..., Any]:
    """One case's kernel from the cache, as a function of its input tensors. Nothing is compiled.

    Settings are those that `farm cache build` had, such as `cache` and `backend`. `FarmError` explains a miss.
    """
    from farm.commands.cache import loading

    return loading.load_kernel(command, resolve(config, settings))


@dataclass(frozen=True)
class Tuning(Run):
    """A finished search. Its rows are the trials."""

    cases: list[dict[str, Any]]
    """Verdict, winner and gain per case and kind of device, as `farm tune --format json` prints them."""

    @property
    def ok(self) -> bool:
        """No line was rejected and no case failed. A candidate that fails is part of searching."""
        return not self.rejected and not any(case["status"] in FAILURES for case in self.cases)


@type_checked
def autotune(
    files: Files = (),
    *,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Tuning:
    """Searches for each case's fastest kernel. Settings are named as the flags of `farm tune`."""
    from farm.analysis.tuning.outcomes import outcomes
    from farm.commands import plan
    from farm.commands.tune.budget import Budget, SearchProgress, within_budget
    from farm.commands.tune.search import Search
    from farm.engine.session import open_session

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
