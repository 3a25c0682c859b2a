"""Implements the CPU device and its timers."""

import ctypes
import hashlib
import json
import platform
from collections.abc import Callable
from typing import Any

import psutil
import torch

from farm.core import timers
from farm.core.settings import Settings
from farm.kernels.clocks import perf_counter, process_time, thread_time
from farm.kernels.device import Device
from farm.kernels.devices.cpu.eviction import can_evict_tensors, evict, evict_everything
from farm.kernels.devices.cpu.held_tensors import held_tensors
from farm.kernels.input_values import Inputs
from farm.kernels.timer import Timed, Timer
from registry import Target

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MOST_KEPT_BYTES = 1 << 30
# A kernel may keep its weights in a narrower dtype. If even less is found, they are out of reach.
_LEAST_FOUND_SHARE = 0.25


class HostClock:
    """This timer reads the host's clock before and after the calls."""

    name = timers.HOST_CLOCK
    cache_state = "warm"
    most_loops = 1000

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        earlier_calls = range(loops - 1)  # A helper function would add a tenth to one short call.
        started = perf_counter()
        for _ in earlier_calls:
            call()
        result = call()
        return Timed(perf_counter() - started, result)


class ColdHostClock(HostClock):
    """This timer evicts data from the CPU's caches before each call."""

    most_loops = 1

    def __init__(self, cool: Callable[[], None], cache_state: str) -> None:
        self._cool, self.cache_state = cool, cache_state

    def time(self, call: Callable[[], Any], loops: int) -> Timed:
        self._cool()
        return super().time(call, loops)


class Cpu(Device):
    """A Cpu is the cores that one slot is pinned to."""

    has_tf32 = False

    def __init__(self, settings: Settings, memory_limit: int) -> None:
        super().__init__(settings)
        self.torch_device = torch.device("cpu")
        self.target = host_target()
        self.name = host_name()
        self._process = psutil.Process()
        self._idle_bytes = self._process.memory_info().rss
        self._memory_limit = memory_limit
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._keeps_memory = False

    def prepare_for_cases(self) -> None:
        self._keeps_memory = True
        self.restore_allocator()
        super().prepare_for_cases()

    def restore_allocator(self) -> None:
        if self._glibc and self._keeps_memory:
            # By default, whether an output costs page faults on every call depends on the sizes that earlier
            # cases freed. Keeping freed memory, as a GPU's allocator does, makes a time independent of them.
            self._glibc.mallopt(_M_MMAP_MAX, 0)
            self._glibc.mallopt(_M_TRIM_THRESHOLD, -1)

    def other_threads_seconds(self) -> float:
        return process_time() - thread_time() if self._settings.threads == 1 else 0.0

    def timer(self, l2: str, name: str | None = None) -> Timer:
        return HostClock()

    def apply_cpu_cache_mode(
        self, timer: Timer, inputs: Inputs, *, are_copied: bool, function: Callable[..., Any] | None = None
    ) -> Timer:
        if (mode := self._settings.cpu_cache) == "warm":
            return timer
        indices = range(len(inputs.specs)) if mode == "cold" else inputs.signature.weight_positions()
        held_bytes = inputs.signature.held_bytes()
        if not indices and not held_bytes:
            return timer
        held = held_tensors(function) if held_bytes and function else []
        found_bytes = sum(tensor.untyped_storage().nbytes() for tensor in held)
        if are_copied or not can_evict_tensors() or found_bytes < _LEAST_FOUND_SHARE * held_bytes:
            return ColdHostClock(evict_everything, "cold")
        return ColdHostClock(lambda: evict([*(inputs.tensors[index] for index in indices), *held]), mode)

    def memory_bytes(self) -> int:
        return max(self._memory_limit - self._idle_bytes, 0)

    def finish_case(self) -> None:
        kept = self._process.memory_info().rss - self._idle_bytes
        if self._glibc and kept > min(_MOST_KEPT_BYTES, self.memory_bytes() // 4):
            self._glibc.malloc_trim(0)

    def details(self) -> dict[str, Any]:
        return {
            "driver": None,
            "onednn": torch.backends.mkldnn.is_available(),
            "mkl": torch.backends.mkl.is_available(),
            "allocator": "glibc, keeping freed memory" if self._glibc else "system",
        }


def host_name() -> str:
    """Returns the model name of this machine's CPU."""
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine()).strip()


def host_target() -> Target:
    """Returns the target of this machine's CPU, such as `cpu:x86_64-avx2`."""
    capability = torch.backends.cpu.get_cpu_capability().lower().replace(" ", "")
    return Target("cpu", f"{platform.machine().lower()}-{capability}")


def host_cpu() -> str:
    """Returns the CPU's model and a digest of its features, which native code depends on.

    The model is not enough, because a virtual machine may mask features.
    """
    capabilities = torch.cpu.get_capabilities()
    features = sorted(name for name, value in capabilities.items() if value is True)
    return f"{capabilities.get('cpu_name')} ({hashlib.sha256(json.dumps(features).encode()).hexdigest()[:8]})"
