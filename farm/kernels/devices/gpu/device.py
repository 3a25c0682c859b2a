"""One NVIDIA or AMD GPU. PyTorch's ROCm build answers to the same `torch.cuda` calls."""

import contextlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from farm.core import timers
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.core.torch_internals import gpu_sleep
from farm.kernels.device import Device
from farm.kernels.devices.gpu.miopen_layouts import allow_channels_last
from farm.kernels.devices.gpu.profiler import profile_call
from farm.kernels.devices.gpu.sensors import gpu_sensors
from farm.kernels.devices.gpu.timers import BlockingHostClock, DeviceEvents, GraphReplay, KernelTimes
from farm.kernels.timer import CallProfile, Timer
from registry import Target

# Covers the last-level caches that `L2_cache_size` leaves out, such as MI300's.
_LEAST_FLUSH_BYTES = 256 << 20
# The profiled call waits about 10 ms behind a spinning kernel, in which the host queues all its work.
_PROFILE_HOLD_CYCLES = 20_000_000


class Gpu(Device):
    has_profiler = True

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

    def timer(self, l2: str, name: str | None = None) -> Timer:
        flush = self._flush if l2 == "cold" else None
        if name == timers.HOST_CLOCK_WITH_LAUNCH:
            return BlockingHostClock(flush, self._synchronize)
        if name == timers.GRAPH:
            return GraphReplay(flush)
        if name == timers.PROFILER:
            return KernelTimes(flush)
        return DeviceEvents(flush, counts_launches=name == timers.EVENTS_WITH_LAUNCH)

    def profile(self, call: Callable[[], Any]) -> tuple[CallProfile | None, Any]:
        return profile_call(call, _PROFILE_HOLD_CYCLES, with_torch_ops=True)

    def empty_kernel(self) -> None:
        gpu_sleep(1)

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
