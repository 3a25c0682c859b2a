"""This module makes a cached kernel a function in the user's own process, with no Ray and no compiler."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from farm.commands.kernel_choice import KernelChoice, KernelChooser, check_kernel_flags
from farm.core.environment import Place
from farm.core.errors import FarmError, log
from farm.core.jobs import winner_at
from farm.core.settings import Settings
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
    """Returns the kernel that `farm run` would choose, except that the default backend is the cached one."""
    cache = Cache.existing(settings.cache)
    with plugins_loaded(settings):
        signature = _only_case(command, settings.dialect or "miopen")
        choice = _only_choice(signature, settings, cache)
        target, device = device_here(settings.device)
        winner = winner_at(choice.winners, Place(str(target), device, settings.threads))
        candidate = winner.candidate if winner else choice.candidate
        tuned_for = parse_command(winner.command)[0] if winner else signature
        try:
            recipe = recipe_for(tuned_for, candidate, target, settings.threads)
            kernel = cached_kernel(prepare_replay(recipe, winner.solution if winner else None), cache)
        except (Miss, Unsupported) as cause:
            raise FarmError(
                f"{cache.root} has no {candidate.backend} kernel for {command}: {cause}"
            ) from None
        call = adapted(lambda *inputs: kernel.outputs(kernel.bind(inputs)()), tuned_for, signature)
    return _with_input_checks(call, signature, "cpu" if target.kind == "cpu" else "cuda")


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


def _only_choice(signature: Signature, settings: Settings, cache: Cache) -> KernelChoice:
    if settings.backend == ("eager",) and not settings.tuning_db:
        settings = replace(settings, backend=(_only_backend(cache, signature),))
    check_kernel_flags([signature], settings)
    choice, *others = KernelChooser([signature], settings).choices_for(signature)
    if others:
        raise FarmError("a kernel has one backend and one implementation; name one of each")
    if settings.tuning_db and not choice.winners:
        log.warning(
            "%s has no entry for %s, which will run the default", settings.tuning_db, signature.command()
        )
    return choice


def _only_backend(cache: Cache, signature: Signature) -> str:
    backends = sorted({backend_of(name) for name in cache.names([signature.key])})
    if not backends:
        raise FarmError(f"{cache.root} has no kernel for {signature.command()}; farm cache build adds it")
    if len(backends) > 1:
        raise FarmError(f"{cache.root} has kernels of {' and '.join(backends)} for this case; pass backend=")
    return backends[0]


def _with_input_checks(call: Callable[..., Any], signature: Signature, device: str) -> Callable[..., Any]:
    """Wraps the call so that it refuses tensors other than those that the kernel was built for.

    Compiled code reads raw memory, so other tensors would give nonsense or a crash.
    """
    specs = signature.inputs()
    expected = [(spec, torch_dtype(spec.dtype)) for spec in specs]

    @torch.no_grad()
    def function(*inputs: Tensor) -> Any:
        if len(inputs) != len(specs):
            raise TypeError(
                f"the kernel takes ({', '.join(spec.name for spec in specs)}), not {len(inputs)} tensors"
            )
        for tensor, (spec, dtype) in zip(inputs, expected, strict=True):
            actual = (tensor.shape, tensor.dtype, tensor.device.type) if isinstance(tensor, Tensor) else None
            if actual != (spec.shape, dtype, device):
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
