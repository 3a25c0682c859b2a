"""This module fits a command to a workload that a serving engine's log asked for."""

from dataclasses import replace

from farm.core.errors import FarmError, log
from farm.core.serving import SERVING_ENGINES
from farm.core.settings import Settings
from farm.engine.pool_set import PoolSet
from farm.engine.surveying import survey
from farm.inputs.workload import Workload
from farm.kernels.triton.installed import is_interpreter_on
from farm.tuning.serving.layers import in_float16

DEFAULTS = {"timer": "graph"}
"""A server replays its kernels in a graph. The user's own settings override this."""


def fit_to_interpreter(workload: Workload) -> None:
    """Under Triton's interpreter, which computes bfloat16 wrongly, this gives the files' cases float16 instead.

    Such a run only checks the kernels, and is never exported.
    """
    if not is_interpreter_on():
        return
    keys = {key for file in workload.config_files for key in file.keys.values()}
    fitted = {case.key: in_float16(case) if case.key in keys else case for case in workload.cases}
    if any(key != case.key for key, case in fitted.items()):
        log.warning("Triton's interpreter computes bfloat16 wrongly, so the kernels are checked in float16")
        workload.cases = list({case.key: case for case in fitted.values()}.values())
        workload.config_files = [
            replace(file, keys={count: fitted[key].key for count, key in file.keys.items()})
            for file in workload.config_files
        ]


def refuse_unfit_slots(workload: Workload, pools: PoolSet) -> None:
    """Raises `FarmError` if the slots lack the serving engine that is to run, or are not the GPU of its files."""
    settings, files = pools.settings, workload.config_files
    if files and not settings.tuning_db and settings.implementation in (None, "all", files[0].engine):
        survey(pools, workload)


def refuse_unfit_search(workload: Workload, settings: Settings) -> None:
    """Refuses settings with which a search could not give files that are safe to serve."""
    engine = workload.config_files[0].engine
    only = f"only {SERVING_ENGINES[engine]}'s own kernels can be tuned for its config files"
    if settings.implementation not in (None, "all", engine):
        raise FarmError(f"{only}; leave --implementation out")
    if settings.backend != ("eager",):
        raise FarmError(f"{only}; leave --backend out")
    if settings.allow_partly_wrong:
        raise FarmError("an entry of a config file serves many token counts; leave --allow-partly-wrong out")
