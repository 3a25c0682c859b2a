"""Implements the device for one NVIDIA or AMD GPU. PyTorch's ROCm build has the same `torch.cuda` calls."""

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
from farm.core.formatting import first_line
from farm.core.rows import Row
from farm.core.settings import Settings
from farm.core.torch_internals import gpu_sleep
from farm.host.memory import spare_bytes
from farm.host.numa import numa_node_of
from farm.kernels.device import Device, Reading, no_sensors
from farm.kernels.devices._type import Share
from farm.kernels.devices.gpu.miopen_kernels import keep_compiled_kernels
from farm.kernels.devices.gpu.miopen_layouts import allow_channels_last
from farm.kernels.devices.gpu.other_processes import OtherProcesses
from farm.kernels.devices.gpu.profiler import profile_call
from farm.kernels.devices.gpu.sensors import EXCLUSIVE_PROCESS, ask, open_monitor, pci_address
from farm.kernels.devices.gpu.timers import BlockingHostClock, DeviceEvents, GraphReplay, KernelTimes
from farm.kernels.timer import CallProfile, Timer
from farm.store.cache.folder import cache_root
from registry import Target

# This covers the last-level caches that `L2_cache_size` leaves out, such as MI300's.
_LEAST_FLUSH_BYTES = 256 << 20
# A process's context and its libraries' code take about this much, outside PyTorch's allocator.
_CONTEXT_BYTES = 1 << 30
_WHOLE_GPU = Share()
# The profiled call waits about 10 ms behind a spinning kernel, in which the host queues all its work.
_PROFILE_HOLD_CYCLES = 20_000_000


class Gpu(Device):
    """A Gpu is the only GPU that this process can see."""

    has_profiler = True

    def __init__(
        self, settings: Settings, share: Share = _WHOLE_GPU, callers_index: int | None = None
    ) -> None:
        """With `callers_index`, it is that GPU of the user's own program, whose libraries stay as they are set up."""
        super().__init__(settings)
        self._share = share
        self._allocator_limit: int | None = None
        self._is_workers = callers_index is None
        if self._is_workers and (visible := torch.cuda.device_count()) != 1:
            fix = (
                "install the build of torch for this GPU (CUDA or ROCm) and its driver, or pass --device cpu"
                if not visible
                else "check Ray's setup"
            )
            raise FarmError(
                f"a GPU worker must see exactly one GPU, but torch {torch.__version__} sees {visible}; {fix}"
            )
        self.torch_device = torch.device("cuda", callers_index or 0)
        self._synchronize = torch.cuda.synchronize  # This is bound before a plugin can replace it.
        self._properties = properties = torch.cuda.get_device_properties(callers_index or 0)
        self.name = properties.name
        self.target = gpu_target(properties)
        self.has_tf32 = has_tf32(self.target)
        self._monitor = monitor = open_monitor(self.target.kind, properties)
        self._others = OtherProcesses(lambda: ask(monitor.process_ids), share.folder)
        if ask(monitor.read):
            self.sensors = self._read_sensors
        # TunableOp must write no file, or the slot's next process would find this one's searches.
        if self._is_workers and not torch.cuda.tunable.is_enabled():
            torch.cuda.tunable.set_filename(os.devnull)
        if self._is_workers and torch.version.hip:
            allow_channels_last()
        if share.uses_device:
            self._occupy()

    def _occupy(self) -> None:
        """Makes this process's context on the GPU, and its buffer for flushing the cache."""
        if self._is_workers and torch.version.hip:
            version = f"{torch.backends.cudnn.version()}-rocm{torch.version.hip}"
            self._miopen_lock = keep_compiled_kernels(cache_root(None) / "miopen", version)
        flush_bytes = max(_LEAST_FLUSH_BYTES, 2 * self._properties.L2_cache_size)
        try:
            with self._others.joining():
                self._flush = torch.zeros(flush_bytes // 4, dtype=torch.int32, device=self.torch_device)
                torch.cuda.synchronize()
        except RuntimeError as error:
            raise FarmError(self._explain_refusal(first_line(str(error)))) from None
        if self._share.device_bytes is not None:
            total = self._properties.total_memory
            self._allocator_limit = max(self._share.device_bytes - min(_CONTEXT_BYTES, total // 32), 0)
            torch.cuda.set_per_process_memory_fraction(self._allocator_limit / total)

    def _explain_refusal(self, cause: str) -> str:
        if ask(self._monitor.compute_mode) == EXCLUSIVE_PROCESS and "busy or unavailable" in cause:
            return (
                f"{self.name} is in exclusive-process mode, and another process is using it. Pairs (ab, bisect and "
                "paired nights) and searched convolutions need two processes on one GPU. "
                "An administrator can allow that with: nvidia-smi --compute-mode=DEFAULT"
            )
        return (
            f"torch {torch.__version__} cannot run a kernel on {self.name} ({cause}); "
            f"install a build of torch for {self.target.arch}, or end what holds the GPU"
        )

    def _read_sensors(self) -> Reading:
        self._others.look_if_due()
        return ask(self._monitor.read) or no_sensors()

    def start_case(self) -> None:
        self._others.forget()

    def observed_columns(self) -> Row:
        return {"other_processes": self._others.most_seen()}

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
        if self._allocator_limit is not None:  # What is free would depend on the other side of the pair.
            return max(self._allocator_limit - torch.cuda.memory_allocated(), 0)
        free, _ = torch.cuda.mem_get_info()
        return free + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def host_memory_bytes(self) -> int:
        return spare_bytes(self._share.host_bytes)

    def release_cached_memory(self) -> None:
        torch.cuda.empty_cache()

    def finish_case(self) -> None:
        if not self._share.uses_device:
            return
        torch.cuda.synchronize()
        # cuDNN picks algorithms by the workspace that it can get, so cached blocks must leave it room.
        holds_too_much = torch.cuda.memory_reserved() > self._properties.total_memory // 4
        if holds_too_much or self._allocator_limit is not None:
            self.release_cached_memory()

    def details(self) -> dict[str, Any]:
        return {
            "driver": _driver_version(),
            "runtime": f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}",
            "miopen" if torch.version.hip else "cudnn": torch.backends.cudnn.version(),
            "device_id": str(self._properties.uuid),
            "device_memory_bytes": self._properties.total_memory,
            "power_limit_w": ask(self._monitor.power_limit_w),
            "compute_mode": ask(self._monitor.compute_mode),
            "numa_node": numa_node_of(pci_address(self._properties)),
            "other_processes": self._others.count(),
        }


def gpu_target(properties: Any) -> Target:
    """Returns the target of the GPU that has these torch properties."""
    if torch.version.hip:
        return Target("rocm", properties.gcnArchName.partition(":")[0])
    return Target("cuda", f"sm_{properties.major}{properties.minor}")


def current_gpu() -> tuple[Target, str] | None:
    """Returns the target and name of torch's current GPU, or None if there is no GPU."""
    if not torch.cuda.is_available():
        return None
    properties = torch.cuda.get_device_properties(None)
    return gpu_target(properties), properties.name


def has_tf32(target: Target) -> bool:
    """Says whether the GPU has TF32. NVIDIA's have it from Ampere on, and AMD's on MI300 and MI350."""
    return bool(re.match(r"sm_([89]\d|\d{3})|gfx9(42|50)", target.arch))


def _driver_version() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if torch.version.hip:
            return Path("/sys/module/amdgpu/version").read_text().strip()
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0]
    return None
