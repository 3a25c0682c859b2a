"""Looks one kernel up as a run would and loads it, never compiling. Its verdict goes in the column `cache`."""

from typing import Any

from farm import status
from farm.cache.entry import entry_name
from farm.cache.ingredients import ingredients_of
from farm.cache.lookup import HIT, Miss, find, miss_of, sound_entry
from farm.jobs import Job
from farm.worker.building import load, recipe_for
from farm.worker.context import Context
from farm.worker.tasks.compile import stated_target
from registry import parse_command


def run(job: Job, context: Context) -> list[dict[str, Any]]:
    try:
        return [{"status": status.OK, "cache": _verdict(job, context)}]
    except Miss as miss:
        return [{"status": status.OK, "cache": miss.verdict, "message": str(miss)}]


def _verdict(job: Job, context: Context) -> str | None:
    """With an `entry` in its payload, the job hits only if it finds that very entry."""
    assert context.cache
    target, name = stated_target(job, context), (job.payload or {}).get("entry")
    stored = sound_entry(context.cache, name).ingredients if name else None
    if stored and stored["target"] != str(target):
        raise Miss(f"built for {stored['target']}, and this is {target}")
    (signature,) = parse_command(job.command)
    context.device.pin_settings(signature)
    recipe = recipe_for(job, signature, context, target)
    if not recipe.pipeline.has_artifacts:
        return None
    here = ingredients_of(recipe)
    if stored and entry_name(here) != name:
        raise miss_of(stored, here)
    entry = find(context.cache, here)
    if target == context.device.target:
        context.enter("loading a cached kernel")
        load(recipe, entry.extract, context.scratch)
    return HIT
