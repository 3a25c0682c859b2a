"""Builds, checks and times one case."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from farm.core import status
from farm.core.jobs import Job, Measure
from farm.core.seeds import kernel_seed
from farm.core.trials import INTERPRETER
from farm.engine.worker.context import Context
from farm.engine.worker.helper import helper_for
from farm.engine.worker.tasks.compile import recipe_of
from farm.kernels.building import build
from farm.kernels.clocks import perf_counter
from farm.kernels.kernel import Kernel
from farm.kernels.recipe import Recipe
from farm.kernels.triton.knobs import triton_knobs
from farm.kernels.vendor_searches import prepared
from farm.measure.ceilings import implausibility
from farm.measure.checked_call import CheckedCall
from farm.measure.control import Control
from farm.measure.draws import Draws, draws_for
from farm.measure.fallbacks import describe_fallback
from farm.measure.memory import refuse_if_too_large
from farm.measure.sampler import Sampler, garbage_collection_paused, stopping_rule
from farm.measure.timer_choice import TimerChoice
from registry import Signature, Unsupported
from registry.implementations import EMULATED

_control_of = functools.cache(Control)
_EMULATION = "emulated with other ops"
_INTERPRETED = "checked under Triton's interpreter, whose time says nothing of a GPU's"
_FIRST_CALL = "making the first call, which --build-timeout limits"

FirstCall = Callable[[Callable[[], Any]], Any]


def run(job: Job, task: Measure, context: Context) -> list[dict[str, Any]]:
    device, settings = context.device, context.settings
    solution = job.winner.solution if job.winner else None
    started = perf_counter()
    recipe = recipe_of(job, context, device.target)
    signature = recipe.program.signature
    options = device.pin_settings(signature)
    refuse_if_too_large(signature, device)
    if helper := helper_for(recipe, solution, context):
        return helper.ask(job, context)["rows"]
    kernel, first_call = built(recipe, solution, context, started, settings.timeout)

    seed = kernel_seed(settings.seed, job.key, recipe.candidate)
    context.enter("checking", seed=seed, **work_of(signature), tolerance_scale=options.scale)
    checked = checked_call(
        kernel, draws_for(signature, seed, options, device, context.allow_time), first_call, context
    )
    with garbage_collection_paused():
        sampler = sampler_for(checked, context, timer=task.timer)
        context.enter("timing")
        rule, around = stopping_rule(settings), None
        if task.with_control:
            control = _control_of(device)
            rule = replace(rule, calm_us=min(control.quickest_us, task.calm_us), patience=task.patience)
            around = control.around
        while not sampler.stands_by((collected := sampler.collect(rule, around)).samples):
            pass
    return [passed(sampler, sampler.columns(*collected), context)]


def built(
    recipe: Recipe,
    solution: str | None,
    context: Context,
    started: float,
    timeout: float,
    *,
    is_candidate: bool = False,
) -> tuple[Kernel, FirstCall]:
    """The kernel, and what makes its first call. That counts as building: a search or a JIT compiler runs there.

    A candidate ends at a Triton kernel for which it has no config, since the search then lists those.
    """
    recipe, found = prepared(recipe, solution)
    kernel = build(recipe, context.cache, context.scratch, context.enter_building)
    kernel.is_emulated = recipe.implementation.name == EMULATED
    build_seconds = perf_counter() - started
    context.enter("preparing the inputs", seconds=timeout, binary=kernel.digest, build_s=build_seconds)

    def first_call(call: Callable[[], Any]) -> Any:
        limit, called = context.settings.first_call_timeout, perf_counter()
        context.enter(_FIRST_CALL, seconds=limit)
        with (
            _watching_triton(kernel, recipe, context, stops_at_new=is_candidate)
            if _may_use_triton(recipe)
            else contextlib.nullcontext()
        ):
            result = call()
        context.device.synchronize()
        seconds = build_seconds + perf_counter() - called
        context.enter("checking", seconds=timeout, build_s=seconds, solution=found())
        return result

    return kernel, first_call


def _may_use_triton(recipe: Recipe) -> bool:
    is_users = recipe.backend.name == "eager" and not recipe.implementation.is_built_in
    return bool(triton_knobs(recipe.config)) or (is_users and "triton.runtime.autotuner" in sys.modules)


@contextlib.contextmanager
def _watching_triton(
    kernel: Kernel, recipe: Recipe, context: Context, *, stops_at_new: bool
) -> Iterator[None]:
    from farm.kernels.triton.steering import SeenKernels, watching

    def report(seen: SeenKernels) -> None:
        text = json.dumps({"configs": seen.configs, "chosen": seen.chosen})
        context.enter(_FIRST_CALL, autotuners=text if seen.configs else None)

    with watching(seen := SeenKernels(report, stops_at_new)):
        yield
    report(seen)
    if idle := sorted(triton_knobs(recipe.config).keys() - seen.configs.keys()):
        launched = ", ".join(seen.configs) or "none"
        raise Unsupported(f"{idle[0]} names no autotuned kernel that the call launches; it has {launched}")
    kernel.is_interpreted = seen.is_interpreted


def checked_call(kernel: Kernel, draws: Draws, first_call: FirstCall, context: Context) -> CheckedCall:
    device = context.device
    are_copied = type(kernel).bind is not Kernel.bind
    timer = device.cooling(kernel.timer(device, context.settings.l2), draws.inputs, are_copied=are_copied)
    return CheckedCall(kernel, draws, timer, first_call, device.other_threads_seconds)


def sampler_for(
    checked: CheckedCall, context: Context, *, timer: str | None = None, trusts_rivals: bool = False
) -> Sampler:
    device, settings = context.device, context.settings
    choice = TimerChoice(device, settings.l2, timer or settings.timer)
    return Sampler(checked, device.sensors, settings.max_time, choice, trusts_rivals=trusts_rivals)


def work_of(signature: Signature) -> dict[str, float]:
    return (
        {"flops": float(signature.flops()), "bytes": float(signature.bytes())} if signature.is_counted else {}
    )


def passed(sampler: Sampler, sampled: dict[str, Any], context: Context) -> dict[str, Any]:
    """The columns of an `ok` row. An emulation gets no rates, which would be read as the hardware's."""
    checked = sampler.checked
    if checked.kernel.is_interpreted:
        return {"status": status.OK, **sampled, "timer": INTERPRETER, "message": _INTERPRETED}
    signature, seconds = checked.draws.inputs.signature, sampled["median_us"] / 1e6
    emulation = _EMULATION if checked.kernel.is_emulated else describe_fallback(sampler.profile)
    work = work_of(signature) if seconds and not emulation else {}
    rates = {f"{name}_per_s": amount / seconds for name, amount in work.items()}
    doubt = implausibility(signature, seconds, context.device) if signature.is_counted else None
    message = (
        doubt
        or sampled["message"]
        or (emulation and f"{emulation}, so this is not the time of the hardware's own kernel")
    )
    doubts = {"implausible": doubt is not None, "message": message}
    return {"status": status.OK, **sampled, **rates, **doubts}
