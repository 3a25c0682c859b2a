"""Builds, checks and times one case."""

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from farm import status
from farm.jobs import Job, config_text
from farm.worker import searches
from farm.worker.building import Recipe, build, recipe_for
from farm.worker.checking import CheckedCall
from farm.worker.context import Context
from farm.worker.control import Control
from farm.worker.failures import TooLarge, figure_columns
from farm.worker.kernel import Kernel
from farm.worker.memory import estimated_bytes, gibibytes
from farm.worker.numerics import Figures
from farm.worker.sampling import collect
from farm.worker.timing import Sampler, garbage_collection_paused, stopping_rule
from registry import Signature, parse_command


def run(job: Job, context: Context, control: Control | None = None) -> list[dict[str, Any]]:
    device, settings = context.device, context.settings
    # Parsing the canonical command again guarantees that the row's command is what ran.
    (signature,) = parse_command(job.command)
    options = device.pin_settings(signature)

    started = time.perf_counter()
    recipe = recipe_for(job, signature, context)
    refuse_if_too_large(signature, context)
    if helper := searches.helper_for(recipe, job.solution, context):
        return helper.run(job, context)
    recipe, search = searches.prepared(recipe, job.solution)
    kernel = build(recipe, context)
    first_call = FirstCall(context, search, time.perf_counter() - started, settings.timeout)

    seed = kernel_seed(job, recipe, settings.seed)
    flops, size = float(signature.flops()), float(signature.bytes())
    context.enter("checking", seed=seed, flops=flops, bytes=size, tolerance_scale=options.scale)
    checked = CheckedCall(signature, kernel, device.torch_device, seed, options, first_call)

    context.enter("timing")
    sampler = sampler_for(kernel, checked.call, context)
    rule, take = stopping_rule(settings), sampler.sample
    with garbage_collection_paused():
        if control:
            payload = job.payload or {}
            calm_us = min(control.quickest_us, payload.get("calm_us") or math.inf)
            rule, take = (
                replace(rule, calm_us=calm_us, patience=payload.get("patience", 1)),
                control.around(take),
            )
        timing = sampler.columns(*collect(take, rule, time.perf_counter()))
    checked.confirm(sampler.last_result)
    return [passed(signature, timing, checked.method, checked.figures)]


class FirstCall:
    """Makes a kernel's first call as a part of building it, since a search or a JIT compiler runs there."""

    def __init__(
        self, context: Context, search: searches.Search, build_seconds: float, timeout: float
    ) -> None:
        self._context, self._search, self._build_seconds, self._timeout = (
            context,
            search,
            build_seconds,
            timeout,
        )

    def __call__(self, call: Callable[[], Any]) -> Any:
        context, started = self._context, time.perf_counter()
        context.enter(
            "making the first call, which --build-timeout limits", seconds=context.settings.first_call_timeout
        )
        result = call()
        context.device.synchronize()
        seconds = self._build_seconds + time.perf_counter() - started
        context.enter("checking", seconds=self._timeout, build_s=seconds, solution=self._search())
        return result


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
    """Differs between kernels, lest one pass on the right answer that another left in freed memory."""
    identity = f"{base} {job.key} {job.backend} {recipe.implementation.name} {config_text(recipe.config)}"
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4])
