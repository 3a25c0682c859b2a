"""Puts one case's kernel into the cache, without loading it."""

import time
from typing import Any

from farm import status
from farm.jobs import Job
from farm.worker.building import fill_cache, recipe_for
from farm.worker.context import Context
from registry import Target, parse_command


def run(job: Job, context: Context) -> list[dict[str, Any]]:
    if (job.payload or {}).get("idle"):
        return [{"status": status.OK}]
    (signature,) = parse_command(job.command)
    target = stated_target(job, context)
    context.device.pin_settings(signature)
    started = time.perf_counter()
    recipe = recipe_for(job, signature, context, target)
    if recipe.pipeline.has_artifacts:
        fill_cache(recipe, context)
    return [{"status": status.OK, "build_s": time.perf_counter() - started}]


def stated_target(job: Job, context: Context) -> Target:
    """The one in the job's payload, which its row then has too, or else the slot's own."""
    if not (text := (job.payload or {}).get("target")):
        return context.device.target
    context.enter("starting the case", target=text)
    return Target(*text.split(":", 1))
