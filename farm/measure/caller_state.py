"""Gives a program back the state that checking a kernel in its process changes."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from farm.core import torch_internals
from farm.measure.global_settings import active_modes, flushes_denormals
from registry.problems.modes import seeded

Switch = tuple[Callable[[], Any], Callable[[Any], Any]]
"""A Switch is the getter and the setter of one global setting."""

# A setting comes before those that it also changes.
_BACKEND_SETTINGS = (
    "cudnn.allow_tf32",
    "fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "cuda.matmul.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
    "cudnn.benchmark",
    "cudnn.enabled",
    "mkldnn.enabled",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
)


@contextlib.contextmanager
def keeping_callers_state(device: torch.device, functions: Iterable[Any]) -> Iterator[None]:
    """Restores torch's settings, the random generators and the buffers of any modules among `functions`.

    In the block, autocast and inference mode are off, as they are in a worker.
    """
    with contextlib.ExitStack() as stack:
        for module in functions:
            for buffer in module.buffers() if isinstance(module, torch.nn.Module) else ():
                stack.callback(buffer.data.copy_, buffer.detach().clone())
        stack.callback(_restore, [(switch, _read(switch)) for switch in _switches()])
        stack.callback(_leave_modes, active_modes())
        stack.enter_context(torch.inference_mode(False))
        for kind in ("cpu", "cuda"):
            torch.set_autocast_enabled(kind, False)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.enter_context(seeded(0, device))
        yield


def _switches() -> list[Switch]:
    def autocast(kind: str) -> Switch:
        return lambda: torch.is_autocast_enabled(kind), lambda is_on: torch.set_autocast_enabled(kind, is_on)

    def backend_setting(path: str) -> Switch:
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, torch.backends)
        return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)

    return [
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.get_num_threads, torch.set_num_threads),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        (flushes_denormals, torch.set_flush_denormal),
        *map(autocast, ("cpu", "cuda")),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        *map(backend_setting, _BACKEND_SETTINGS),
    ]


def _read(switch: Switch) -> Any:
    try:
        return switch[0]()
    except RuntimeError:  # Torch refuses to read an older precision setting once a newer one contradicts it.
        return None


def _restore(saved: list[tuple[Switch, Any]]) -> None:
    for switch, value in saved:
        if value is not None and _read(switch) != value:
            switch[1](value)


def _leave_modes(before: tuple[int, int]) -> None:
    """Ends the modes that a kernel has left active."""
    while active_modes()[0] > before[0]:
        torch_internals.current_dispatch_mode().__exit__(None, None, None)
    while active_modes()[1] > before[1]:
        torch_internals.pop_function_mode()
