"""Builds and checks one side's kernel, and takes a sample whenever its pair asks for one."""

import random
from typing import Any

import torch

from farm.core.jobs import Job
from farm.core.timers import EVENTS_WITH_LAUNCH, HOST_CLOCK_WITH_LAUNCH
from farm.engine.pairs import TakeTurns
from farm.engine.worker.context import Context
from farm.engine.worker.tasks.compile import recipe_of
from farm.engine.worker.tasks.measure import (
    built,
    checked_call,
    passed,
    sampler_for,
    work_of,
)
from farm.kernels.clocks import perf_counter
from farm.measure.draws import draws_for
from farm.measure.memory import refuse_if_too_large
from farm.measure.sampler import garbage_collection_paused
from farm.stats.sampling import Sample, StoppingRule
from registry import Unsupported
from registry.vendor_search import MIOPEN, VendorSearch

SAMPLE, AUDIT, FORGET, TIMER = "sample", "audit", "forget", "timer"
"""The steps. The name of a timer switches to that timer. Any other word ends the job, and is its `stop_reason`."""

_WARM_UP = StoppingRule(1.0, 0.0, 0.005, 1, 200)  # what is left of a slow start is alike on both sides
_MOST_PADDING_BYTES = 1 << 20


def run(job: Job, task: TakeTurns, context: Context) -> list[dict[str, Any]]:
    started, settings = perf_counter(), context.settings
    # Forks would lay out their memory alike, and a lucky layout would then pass for a gain in every pair.
    sizes = random.SystemRandom().choices(range(_MOST_PADDING_BYTES), k=3)
    padding = [torch.empty(each, dtype=torch.uint8) for each in (*sizes, *(each >> 8 for each in sizes))]
    recipe = recipe_of(job, context, context.device.target)
    signature, function = recipe.program.signature, recipe.program.function
    if isinstance(function, VendorSearch) and function.library == MIOPEN:
        raise Unsupported(
            "MIOpen's search needs a process of its own; pair its exported files, by env.MIOPEN_USER_DB_PATH"
        )
    options = context.device.pin_settings(signature)
    refuse_if_too_large(signature, context.device)
    kernel, first_call = built(
        recipe, job.winner.solution if job.winner else None, context, started, settings.timeout
    )
    context.enter("checking", seed=task.seed, **work_of(signature), tolerance_scale=options.scale)
    draws = draws_for(signature, task.seed, options, context.device, context.allow_time)
    draws.second.seed = task.second_seed
    checked = checked_call(kernel, draws, first_call, context)
    if kernel.is_interpreted:
        raise Unsupported("Triton's interpreter has no time to compare; farm run checks its answers")
    samples: list[Sample] = []
    with garbage_collection_paused():
        sampler = sampler_for(checked, context)
        context.device.release_cached_memory()  # The other side runs next, and the reference is done with.
        sampler.collect(_WARM_UP)
        context.send({"answer": None})
        while (step := context.receive()) in (
            SAMPLE,
            AUDIT,
            FORGET,
            TIMER,
            EVENTS_WITH_LAUNCH,
            HOST_CLOCK_WITH_LAUNCH,
        ):
            answer: Any = None
            if step == SAMPLE:
                samples.append(sampler.sample(is_cold=True))
                answer = samples[-1].us
            elif step == FORGET:
                samples.clear()
            elif step == AUDIT:
                answer = sampler.stands_by(samples)
            elif step == TIMER:
                answer = checked.timer.name
            else:
                sampler.use_timer(step)
            context.send({"answer": answer})
    del padding
    return [passed(sampler, sampler.columns(samples, step, None), context)]
