"""Looks one kernel up as a run would and loads it, never compiling. Its verdict goes in the column `cache`."""

from typing import Any

from farm.core import status
from farm.core.jobs import Job, Verify
from farm.engine.worker.context import Context
from farm.engine.worker.tasks.compile import recipe_of, stated_target
from farm.kernels.building import cached_kernel
from farm.store.cache.cached_kernel import entry_name
from farm.store.cache.lookup import HIT, Miss, find, miss_of, sound_entry


def run(job: Job, task: Verify, context: Context) -> list[dict[str, Any]]:
    try:
        return [{"status": status.OK, "cache": _verdict(job, task, context)}]
    except Miss as miss:
        return [{"status": status.OK, "cache": miss.verdict, "message": str(miss)}]


def _verdict(job: Job, task: Verify, context: Context) -> str | None:
    target = stated_target(task.target, context)
    stored = sound_entry(context.cache, task.entry).key_fields if task.entry else None
    if stored and stored["target"] != str(target):
        raise Miss(f"built for {stored['target']}, and this is {target}")
    recipe = recipe_of(job, context, target)
    if not recipe.pipeline.has_artifacts:
        return None
    here = recipe.key_fields()
    if stored and entry_name(here) != task.entry:
        raise miss_of(stored, here)
    find(context.cache, here)
    if target == context.device.target:
        context.enter("loading a cached kernel")
        cached_kernel(recipe, context.cache, context.scratch)
    return HIT
