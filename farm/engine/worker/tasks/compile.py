"""Puts one case's kernel into the cache, without loading it."""

import time
from typing import Any

from farm.core import status
from farm.core.errors import FarmError
from farm.core.jobs import Compile, Job
from farm.core.trials import REJECTED
from farm.engine.worker.context import Context
from farm.kernels.backend import CompileError
from farm.kernels.building import fill_cache, recipe_for
from farm.kernels.recipe import Recipe
from registry import Target, Unsupported, parse_command
from registry.problems.case import ProblemCase


def run(job: Job, task: Compile, context: Context) -> list[dict[str, Any]]:
    if task.is_idle:
        return [{"status": status.OK}]
    started = time.perf_counter()
    recipe = recipe_of(job, context, stated_target(task.target, context))
    if recipe.pipeline.has_artifacts:
        try:
            fill_cache(recipe, context.cache, context.scratch, context.enter_building)
        except (CompileError, Unsupported):
            context.enter("reporting the compiler's error", stop_reason=REJECTED)
            raise
    return [{"status": status.OK, "build_s": time.perf_counter() - started}]


def recipe_of(job: Job, context: Context, target: Target) -> Recipe:
    """A winner is built for the case that it was tuned for, which may be another spelling of the job's."""
    (signature,) = parse_command((job.winner or job).command)
    if isinstance(signature, ProblemCase) and signature.key != (job.winner or job).key:
        raise FarmError(
            f"{signature.op} has another reference or other inputs here, so it is not the same case"
        )
    context.device.pin_settings(signature)
    return recipe_for(signature, job.candidate, target, context.settings.threads, context.enter)


def stated_target(text: str | None, context: Context) -> Target:
    """The row then names it too. None is the slot's own."""
    if not text:
        return context.device.target
    context.enter("starting the case", target=text)
    return Target.parse(text)
