"""Builds, checks and times one case."""

import functools
import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from farm.core import status
from farm.core.candidate import config_text
from farm.core.checks import Figures
from farm.core.jobs import Job, Measure
from farm.engine.worker.context import Context
from farm.engine.worker.helper import helper_for
from farm.engine.worker.tasks.compile import recipe_of
from farm.host.memory import gibibytes
from farm.kernels.building import build
from farm.kernels.kernel import Kernel
from farm.kernels.recipe import Recipe
from farm.kernels.vendor_searches import prepared
from farm.measure.checking import CheckedCall
from farm.measure.control import Control
from farm.measure.failures import figure_columns
from farm.measure.memory import TooLarge, estimated_bytes
from farm.measure.sampler import Sampler, garbage_collection_paused, stopping_rule
from farm.stats.sampling import collect
from registry import Signature

_control_of = functools.cache(Control)


def run(job: Job, task: Measure, context: Context) -> list[dict[str, Any]]:
    device, settings = context.device, context.settings
    solution = job.winner.solution if job.winner else None
    started = time.perf_counter()
    recipe = recipe_of(job, context, device.target)
    signature = recipe.program.signature
    options = device.pin_settings(signature)
    refuse_if_too_large(signature, context)
    if helper := helper_for(recipe, solution, context):
        return helper.ask(job, context)["rows"]
    kernel, first_call = built(recipe, solution, context, started, settings.timeout)

    seed = kernel_seed(job, recipe, settings.seed)
    flops, size = float(signature.flops()), float(signature.bytes())
    context.enter("checking", seed=seed, flops=flops, bytes=size, tolerance_scale=options.scale)
    checked = CheckedCall(signature, kernel, device.torch_device, seed, options, first_call)

    context.enter("timing")
    sampler = sampler_for(kernel, checked.call, context)
    rule, take = stopping_rule(settings), sampler.sample
    with garbage_collection_paused():
        if task.with_control:
            control = _control_of(device)
            rule = replace(rule, calm_us=min(control.quickest_us, task.calm_us), patience=task.patience)
            take = control.around(take)
        timing = sampler.columns(*collect(take, rule, time.perf_counter()))
    checked.confirm(sampler.last_result)
    return [passed(signature, timing, checked.method, checked.figures)]


def built(
    recipe: Recipe, solution: str | None, context: Context, started: float, timeout: float
) -> tuple[Kernel, Callable[[Callable[[], Any]], Any]]:
    """The kernel, and what makes its first call. That counts as building: a search or a JIT compiler runs there."""
    recipe, found = prepared(recipe, solution)
    kernel = build(recipe, context.cache, context.scratch, context.enter_building)
    build_seconds = time.perf_counter() - started
    context.enter("preparing the inputs", seconds=timeout, binary=kernel.digest, build_s=build_seconds)

    def first_call(call: Callable[[], Any]) -> Any:
        limit, called = context.settings.first_call_timeout, time.perf_counter()
        context.enter("making the first call, which --build-timeout limits", seconds=limit)
        result = call()
        context.device.synchronize()
        seconds = build_seconds + time.perf_counter() - called
        context.enter("checking", seconds=timeout, build_s=seconds, solution=found())
        return result

    return kernel, first_call


def sampler_for(kernel: Kernel, call: Callable[[], Any], context: Context) -> Sampler:
    device, settings = context.device, context.settings
    return Sampler(call, kernel.timer(device, settings.l2), device.sensors, settings.max_time)


def passed(signature: Signature, timing: dict[str, Any], check: str, figures: Figures) -> dict[str, Any]:
    """The columns of an `ok` row."""
    seconds, flops, size = timing["median_us"] / 1e6, signature.flops(), signature.bytes()
    rates = {"flops_per_s": flops / seconds, "bytes_per_s": size / seconds} if seconds else {}
    return {"status": status.OK, **timing, **rates, "check": check, **figure_columns(figures)}


def refuse_if_too_large(signature: Signature, context: Context) -> None:
    needed, available = estimated_bytes(signature), context.device.memory_bytes()
    if needed > available:
        raise TooLarge(
            f"needs about {gibibytes(needed)} with its float64 reference, but the slot has {gibibytes(available)}; "
            "try --max-batch, or on a CPU fewer --workers"
        )


def kernel_seed(job: Job, recipe: Recipe, base: int) -> int:
    """Differs between kernels, so that none can pass on a right answer that another left in freed memory."""
    identity = (
        f"{base} {job.key} {recipe.backend.name} {recipe.implementation.name} {config_text(recipe.config)}"
    )
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4])
