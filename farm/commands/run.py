"""`farm.run` checks and times every case."""

from typing import Any

from farm.commands.common import Files, Path, Run, load_workload, summarise_run
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.progress import ProgressCallback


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
    from farm.commands import plan, serving_run
    from farm.engine.session import open_session

    resolved = resolve(config, settings)
    with load_workload(files, resolved) as (workload, plugins):
        if workload.config_files:
            resolved = resolve(config, settings, **serving_run.DEFAULTS)
        plan.check(workload, resolved)
        with open_session("run", workload, resolved, plugins, on_progress) as session:
            jobs = plan.isolating_answers(plan.measurements(workload.cases, resolved), resolved, judged=True)
            serving_run.refuse_unfit_slots(workload, session.pools)
            workload.cases.clear()  # A million cases take a gigabyte, which compacting the run will need.
            session.execute(jobs)
            del jobs
    return summarise_run(session.run)
