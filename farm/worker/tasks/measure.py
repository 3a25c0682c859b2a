"""Builds, checks and times one case."""

import hashlib
import time
from collections.abc import Callable
from typing import Any

from farm import status
from farm.jobs import Job, config_text
from farm.worker.building import Recipe, build, recipe_for
from farm.worker.checking import FULL, CheckedCall
from farm.worker.context import Context
from farm.worker.failures import TooLarge, figure_columns
from farm.worker.memory import estimated_bytes, gibibytes
from farm.worker.numerics import Figures
from farm.worker.timing import time_call
from registry import Signature, parse_command


def run(
    job: Job, context: Context, time_call: Callable[..., tuple[dict[str, Any], Any]] = time_call
) -> list[dict[str, Any]]:
    device, settings = context.device, context.settings
    # Parsing the canonical command again guarantees that the row's command is what ran.
    (signature,) = parse_command(job.command)
    tf32 = signature.allows_tf32 and device.has_tf32
    device.pin_settings(tf32=tf32)

    started = time.perf_counter()
    recipe = recipe_for(job, signature, context)
    refuse_if_too_large(signature, context)
    kernel = build(recipe, context)
    build_seconds = time.perf_counter() - started

    seed = kernel_seed(job, recipe, settings.seed)
    flops, size = signature.flops(), signature.bytes()
    context.enter("checking", seed=seed, build_s=build_seconds, flops=float(flops), bytes=float(size))
    checked = CheckedCall(
        signature, kernel, device.torch_device, seed, tf32=tf32, full=settings.check == FULL
    )

    context.enter("timing")
    timing, last_result = time_call(checked.call, kernel.timer(device, settings.l2), settings)
    checked.confirm(last_result)
    return [passed(signature, timing, checked.method, checked.figures)]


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
