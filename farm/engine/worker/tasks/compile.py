"""Puts one case's kernel into the cache, without loading it."""

import time

from farm.core import status
from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.tasks import Compile
from farm.core.trials import REJECTED
from farm.engine.worker.cases import case_to_build, parse_case
from farm.engine.worker.context import Context
from farm.kernels.backend import CompileError
from farm.kernels.building import fill_cache, recipe_for
from farm.kernels.recipe import Recipe
from registry import Signature, Target, Unsupported


def run(job: CaseJob, task: Compile, context: Context) -> list[Row]:
    """Returns a row that says how long the build took."""
    started, target = time.perf_counter(), choose_target(task.target, context)
    recipe = make_recipe(parse_case(*case_to_build(job)), job.candidate, target, context)
    if recipe.pipeline.has_artifacts:
        try:
            fill_cache(recipe, context.cache, context.scratch, context.enter_building)
        except (CompileError, Unsupported):
            context.enter("reporting the compiler's error", stop_reason=REJECTED)
            raise
    return [{"status": status.OK, "build_s": time.perf_counter() - started}]


def make_recipe(signature: Signature, candidate: Candidate, target: Target, context: Context) -> Recipe:
    """Runs the implementation's builder under the settings that a run would have, since those are in the key."""
    context.device.pin_settings(signature)
    return recipe_for(signature, candidate, target, context.settings.threads, context.enter)


def choose_target(stated: str | None, context: Context) -> Target:
    """Returns the stated target, and puts it into the row. Without one, it returns the slot's own."""
    if not stated:
        return context.device.target
    context.enter("starting the case", target=stated)
    return Target.parse(stated)
