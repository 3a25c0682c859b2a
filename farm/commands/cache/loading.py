"""A cached kernel as a function in the user's own process, with no Ray and no compiler."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm.commands import plan
from farm.core.environment import Place
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.inputs.workload import Case, Workload
from farm.kernels.building import cached_kernel, recipe_for
from farm.kernels.devices import device_here
from farm.kernels.input_values import torch_dtype
from farm.kernels.kernel import as_tuple
from farm.kernels.plugins import plugins_loaded
from farm.kernels.vendor_searches import prepare_replay
from farm.store.cache.cached_kernel import backend_of
from farm.store.cache.folder import Cache
from farm.store.cache.lookup import Miss
from registry import ParseError, Signature, TensorSpec, Unsupported, parse_command
from registry.identity import adapted


def load_kernel(command: str, settings: Settings) -> Callable[..., Any]:
    """Chooses as `farm run` would, except that the default backend is the one with a cached kernel."""
    cache = Cache.existing(settings.cache)
    with plugins_loaded(settings):
        signature = _only_case(command, settings.dialect or "miopen")
        case = Case(signature, signature.key, signature.command(), 1, "<command>", 1)
        if settings.backend == ("eager",) and not settings.tuning_db:
            settings = replace(settings, backend=(_only_backend(cache, case),))
        plan.check(Workload([case]), settings)
        jobs = list(plan.measurements([case], settings))
        if len(jobs) > 1:
            raise FarmError("a kernel has one backend and one implementation; name one of each")
        target, device = device_here(settings.device)
        job = jobs[0].on(Place(str(target), device, settings.threads))
        tuned_for = parse_command(job.winner.command)[0] if job.winner else signature
        try:
            recipe = recipe_for(tuned_for, job.candidate, target, settings.threads)
            kernel = cached_kernel(prepare_replay(recipe, job.winner.solution if job.winner else None), cache)
        except (Miss, Unsupported) as cause:
            raise FarmError(
                f"{cache.root} has no {job.candidate.backend} kernel for {command}: {cause}"
            ) from None
        call = adapted(lambda *inputs: kernel.outputs(kernel.bind(inputs)()), tuned_for, signature)
    return _guarded(call, signature, "cpu" if target.kind == "cpu" else "cuda")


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


def _guarded(call: Callable[..., Any], signature: Signature, device: str) -> Callable[..., Any]:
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
            form = (tensor.shape, tensor.dtype, tensor.device.type) if isinstance(tensor, Tensor) else None
            if form != (spec.shape, dtype, device):
                raise ValueError(
                    f"{spec.name} must be a {spec.dtype} tensor of shape {spec.shape} on the {device}"
                )
        if len(devices := {tensor.device for tensor in inputs}) > 1:
            raise ValueError(
                f"the inputs must be on one device, not on {' and '.join(sorted(map(str, devices)))}"
            )
        outputs = as_tuple(call(*map(TensorSpec.arrange, specs, inputs)))
        return outputs[0] if len(outputs) == 1 else outputs

    return function
