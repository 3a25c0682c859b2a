"""`farm.parse`, `farm.run`, `farm.autotune`, `farm.load` and `farm.load_kernel`"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from farm.commands.common import Files, Path, Run, loaded, opened, outcome
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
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
            jobs = list(plan.measurements(workload.cases, resolved))
            workload.cases.clear()  # a million take a gigabyte, which compacting will need
            session.execute(jobs)
            del jobs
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
    model: list[dict[str, Any]] = field(default_factory=list)
    """For each model, the `speedup` of its whole call, between `low` and `high`."""

    @property
    def ok(self) -> bool:
        """No line was rejected and no case or model failed. A candidate that fails is part of searching."""
        has_failed = any(case["status"] in FAILURES for case in self.cases)
        return not self.rejected and not has_failed and all(each["speedup"] for each in self.model)


@type_checked
def autotune(
    files: Files | Callable[[], Any] | Sequence[Path | Callable[[], Any]] = (),
    *,
    config: Path | None = None,
    on_progress: ProgressCallback | None = None,
    **settings: Any,
) -> Tuning:
    """Searches for each case's fastest kernel. Settings are named as the flags of `farm tune`.

    In the place of lists it takes models: `"file.py:function"`, or a callable without arguments. Only the winners
    that make those faster are then kept. A callable is called many times, in this process.
    """
    from farm.commands.tuning_run import tune_lists, tune_models
    from farm.tuning.budget import within_budget
    from farm.tuning.model_runners import runners_for
    from farm.tuning.outcomes import outcomes

    def resolved(**defaults: Any) -> Settings:
        stated = resolve(config, settings, repeats=_CONFIRMING_PROCESSES, **defaults)
        # A winner holds for one kind of device, so each kind has a search of its own.
        return within_budget(replace(stated, each_kind=True, tuning_db=None))

    sources: list[Any] = [files] if callable(files) or isinstance(files, str | os.PathLike) else list(files)
    if runners := runners_for(sources, resolve(config, settings).build_timeout):
        stored = tune_models(runners, resolved, on_progress)
    else:
        stored = tune_lists(sources, resolved(), on_progress)
    cases, model = (
        [each.record() for each in outcomes(stored)],
        list(map(asdict, stored.manifest.model or ())),
    )
    return Tuning(**vars(outcome(stored)), cases=cases, model=model)
