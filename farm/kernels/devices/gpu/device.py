"""One NVIDIA or AMD GPU. PyTorch's ROCm build answers to the same `torch.cuda` calls."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.core.torch_internals import gpu_sleep
from farm.kernels.clocks import perf_counter
from farm.kernels.device import Device, Timer, call_repeatedly
from farm.kernels.devices.gpu.miopen_layouts import allow_channels_last
from farm.kernels.devices.gpu.sensors import gpu_sensors
from registry import Target

# Covers the last-level caches that `L2_cache_size` leaves out, such as MI300's.
_LEAST_FLUSH_BYTES = 256 << 20
# The stream is held for about 0.1 ms at first, and 30 ms at most.
_FIRST_HOLD_CYCLES = 200_000
_MOST_HOLD_CYCLES = 50_000_000


class DeviceEvents:
    """Times between two events that were queued behind a spinning kernel, so launch latency is not counted."""

    def __init__(self, flush: torch.Tensor | None) -> None:
        self.name = "device_events"
        self.cache_state = "warm" if flush is None else "cold"
        # A second call would find the cache warm. Many more than 32 can fill the launch queue.
        self.most_loops = 32 if flush is None else 1
        self._flush = flush
        self._hold_cycles = _FIRST_HOLD_CYCLES
        self.launch_seconds: float | None = None
        self.was_repeated = False
        self._start, self._stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def time(self, call: Callable[[], Any], loops: int) -> tuple[float, Any]:
        self.was_repeated = False
        while True:
            if self._flush is not None:
                self._flush.zero_()
            if self._hold_cycles:
                gpu_sleep(self._hold_cycles)
            self._start.record()
            started = perf_counter()
            result = call_repeatedly(call, loops)
            self.launch_seconds = perf_counter() - started if self._hold_cycles else None
            self._stop.record()
            queued_in_time = not self._start.query()
            torch.cuda.synchronize()
            if queued_in_time or not self._hold_cycles:
                return self._start.elapsed_time(self._stop) / 1e3, result
            del result
            self.was_repeated = True
            self._hold_cycles *= 4
            if self._hold_cycles > _MOST_HOLD_CYCLES:
                # The call itself waits for the device, so no hold can hide its launches.
                self._hold_cycles, self.name = 0, "device_events_with_launch"


class BlockingHostClock:
    """Waits for the whole device, every stream included. Launching and waiting are counted."""

    was_repeated = False

    def __init__(self, flush: torch.Tensor | None, synchronize: Callable[[], None]) -> None:
        self._synchronize = synchronize
        self.name = "host_clock_with_launch"
        self.launch_seconds: float | None = None
        self.cache_state = "warm" if flush is None else "cold"
        self.most_loops = 32 if flush is None else 1
        self._flush = flush

    def time(self, call: Callable[[], Any], loops: int) -> tuple[float, Any]:
        if self._flush is not None:
            self._flush.zero_()
        self._synchronize()
        started = perf_counter()
        result = call_repeatedly(call, loops)
        self._synchronize()
        return perf_counter() - started, result


class Gpu(Device):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if (visible := torch.cuda.device_count()) != 1:
            fix = (
                "install the build of torch for this GPU (CUDA or ROCm) and its driver, or pass --device cpu"
                if not visible
                else "check Ray's setup"
            )
            raise FarmError(
                f"a GPU worker must see exactly one GPU, but torch {torch.__version__} sees {visible}; {fix}"
            )
        self.torch_device = torch.device("cuda", 0)
        self._synchronize = torch.cuda.synchronize  # before a plugin can replace it
        self._properties = properties = torch.cuda.get_device_properties(0)
        self.name = properties.name
        self.target = gpu_target(properties)
        self.has_tf32 = has_tf32(self.target)
        self.sensors = gpu_sensors(self.target.kind, properties)
        if not torch.cuda.tunable.is_enabled():  # or the slot's next process would find this one's searches
            torch.cuda.tunable.set_filename(os.devnull)
        if torch.version.hip:
            allow_channels_last()
        flush_bytes = max(_LEAST_FLUSH_BYTES, 2 * properties.L2_cache_size)
        try:
            self._flush = torch.zeros(flush_bytes // 4, dtype=torch.int32, device=self.torch_device)
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise FarmError(
                f"torch {torch.__version__} cannot run a kernel on {self.name} ({str(error).splitlines()[0]}); "
                f"install a build of torch for {self.target.arch}, or end what holds the GPU"
            ) from None

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def timer(self, l2: str) -> Timer:
        return DeviceEvents(self._flush if l2 == "cold" else None)

    def blocking_timer(self, l2: str) -> Timer:
        return BlockingHostClock(self._flush if l2 == "cold" else None, self._synchronize)

    def memory_bytes(self) -> int:
        free, _ = torch.cuda.mem_get_info()
        return free + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def finish_case(self) -> None:
        torch.cuda.synchronize()
        # cuDNN picks algorithms by the workspace that it can get, so cached blocks must not crowd it.
        if torch.cuda.memory_reserved() > self._properties.total_memory // 4:
            torch.cuda.empty_cache()

    def details(self) -> dict[str, Any]:
        return {
            "driver": _driver_version(),
            "runtime": f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}",
            "miopen" if torch.version.hip else "cudnn": torch.backends.cudnn.version(),
            "device_id": str(self._properties.uuid),
            "device_memory_bytes": self._properties.total_memory,
        }


def gpu_target(properties: Any) -> Target:
    if torch.version.hip:
        return Target("rocm", properties.gcnArchName.partition(":")[0])
    return Target("cuda", f"sm_{properties.major}{properties.minor}")


def current_gpu() -> tuple[Target, str] | None:
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(None)
    return gpu_target(properties), properties.name


def has_tf32(target: Target) -> bool:
    """From Ampere on, and on MI300 and MI350."""
    return bool(re.match(r"sm_([89]\d|\d{3})|gfx9(42|50)", target.arch))


def _driver_version() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if torch.version.hip:
            return Path("/sys/module/amdgpu/version").read_text().strip()
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0]
    return None
