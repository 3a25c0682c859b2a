"""A cached kernel as a function in the user's own process, with no Ray and no compiler."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm import plan
from farm.cache.entry import backend_of, entry_name
from farm.cache.ingredients import ingredients_of
from farm.cache.lookup import Miss, find
from farm.cache.store import Cache
from farm.errors import FarmError
from farm.plugins import plugins_loaded
from farm.settings import Settings
from farm.worker.building import Recipe, load, recipe_on
from farm.worker.devices.here import name_here, target_here
from farm.worker.inputs import torch_dtype
from farm.worker.kernel import Kernel
from farm.worker.searches import replaying
from farm.workloads import Case, Workload
from registry import ParseError, Signature, TensorSpec, Unsupported, parse_command


def load_kernel(command: str, settings: Settings) -> Callable[..., Any]:
    """Chooses as `farm run` would, but for the backend: in place of eager stands the one that has an entry."""
    cache = Cache.existing(settings.cache)
    with plugins_loaded(settings.plugin):
        signature = _only_case(command, settings.dialect or "miopen")
        case = Case(signature, signature.key, signature.command(), 1, "<command>", 1)
        if settings.backend == ("eager",) and not settings.tuning_db:
            settings = replace(settings, backend=(_only_backend(cache, case),))
        plan.check(Workload([case]), settings)
        jobs = list(plan.measurements([case], settings))
        if len(jobs) > 1:
            raise FarmError("a kernel has one backend and one implementation; name one of each")
        target = target_here(settings.device)
        job = jobs[0].on(str(target), name_here(settings.device), settings.threads)
        try:
            recipe = recipe_on(job, signature, target, settings.threads)
            kernel = cached_kernel(cache, replaying(recipe, job.solution))
        except (Miss, Unsupported) as cause:
            raise FarmError(f"{cache.root} has no {job.backend} kernel for {command}: {cause}") from None
    return _guarded(kernel, signature, "cpu" if target.kind == "cpu" else "cuda")


def _only_case(command: str, dialect: str) -> Signature:
    try:
        signature, *others = parse_command(command, dialect)
    except ParseError as error:
        raise FarmError(f"{command}: {error}") from None
    if others:
        raise FarmError(
            f"{command} stands for {1 + len(others)} cases; choose one, such as {signature.command()}"
        )
    return signature


def _only_backend(cache: Cache, case: Case) -> str:
    backends = sorted({backend_of(name) for name in cache.names([case.key])})
    if not backends:
        raise FarmError(f"{cache.root} has no kernel for {case.command}; farm cache build adds it")
    if len(backends) > 1:
        raise FarmError(f"{cache.root} has kernels of {' and '.join(backends)} for this case; pass backend=")
    return backends[0]


def cached_kernel(cache: Cache, recipe: Recipe) -> Kernel:
    if not recipe.pipeline.has_artifacts:  # a tuning database's winner may be eager
        return Kernel(recipe.program.function)
    entry = find(cache, ingredients_of(recipe))
    cache.mark_used(entry_name(entry.ingredients))
    return load(recipe, entry.extract)


def _guarded(kernel: Kernel, signature: Signature, device: str) -> Callable[..., Any]:
    """Compiled code reads raw memory, so other tensors than it was built for would give nonsense or a crash."""
    specs = signature.inputs()
    forms = [(spec, torch_dtype(spec.dtype)) for spec in specs]

    @torch.no_grad()
    def function(*inputs: Tensor) -> Any:
        if len(inputs) != len(specs):
            raise TypeError(
                f"the kernel takes ({', '.join(spec.name for spec in specs)}), not {len(inputs)} tensors"
            )
        for tensor, (spec, dtype) in zip(inputs, forms, strict=True):
            if not isinstance(tensor, Tensor) or (tensor.shape, tensor.dtype, tensor.device.type) != (
                spec.shape,
                dtype,
                device,
            ):
                raise ValueError(
                    f"{spec.name} must be a {spec.dtype} tensor of shape {spec.shape} on the {device}"
                )
        if len(devices := {tensor.device for tensor in inputs}) > 1:
            raise ValueError(
                f"the inputs must be on one device, not on {' and '.join(sorted(map(str, devices)))}"
            )
        outputs = kernel.outputs(kernel.bind([*map(TensorSpec.arrange, specs, inputs)])())
        return outputs[0] if len(outputs) == 1 else outputs

    return function
