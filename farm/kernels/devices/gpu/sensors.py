"""Reads a GPU's clock, limits and processes through the vendor's own library."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from farm.kernels.device import Reading

Answer = TypeVar("Answer")

EXCLUSIVE_PROCESS = "exclusive_process"
_NVML_COMPUTE_MODES = {0: "default", 2: "prohibited", 3: EXCLUSIVE_PROCESS}
# NVML's reasons that slow a GPU which has work: the power cap, three slowdowns by hardware and one by software.
_NVML_SLOWDOWNS = 0x04 | 0x08 | 0x40 | 0x80 | 0x20
# An MI300 has no throttle status. These count the time that it spent at each limit.
_AMD_COUNTERS = tuple(
    f"{limit}_residency_acc" for limit in ("ppt", "prochot", "socket_thm", "vr_thm", "hbm_thm")
)
# ROCm opens every GPU of the machine, so a process can be listed on GPUs that it does not use.
_AMD_LEAST_USED_BYTES = 32 << 20
# AMD SMI gives a power cap in microwatts on bare metal, and in watts on a virtualisation host.
_MOST_WATTS = 100_000


class Monitor:
    """This base class stands for a GPU whose library is missing, so it knows nothing."""

    def read(self) -> Reading | None:
        """Returns the clock, and whether heat or power is holding it down."""
        return None

    def process_ids(self) -> set[int] | None:
        """Returns the ids of the processes that compute on the GPU. In a container, they are the host's ids."""
        return None

    def power_limit_w(self) -> float | None:
        """Returns the power limit that is in force."""
        return None

    def compute_mode(self) -> str | None:
        """Returns NVIDIA's setting for how many processes may use the GPU."""
        return None


class _Nvml(Monitor):
    """This monitor reads an NVIDIA GPU."""

    def __init__(self, properties: Any) -> None:
        import pynvml

        pynvml.nvmlInit()
        self._nvml, self._gpu = pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}")

    def read(self) -> Reading:
        return Reading(
            self._nvml.nvmlDeviceGetClockInfo(self._gpu, self._nvml.NVML_CLOCK_SM),
            bool(self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(self._gpu) & _NVML_SLOWDOWNS),
        )

    def process_ids(self) -> set[int]:
        return {process.pid for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(self._gpu)}

    def power_limit_w(self) -> float:
        return self._nvml.nvmlDeviceGetEnforcedPowerLimit(self._gpu) / 1e3

    def compute_mode(self) -> str | None:
        return _NVML_COMPUTE_MODES.get(self._nvml.nvmlDeviceGetComputeMode(self._gpu))


class _AmdSmi(Monitor):
    """This monitor reads an AMD GPU."""

    def __init__(self, properties: Any) -> None:
        import amdsmi

        amdsmi.amdsmi_init()
        self._smi, self._gpu = amdsmi, amdsmi.amdsmi_get_processor_handle_from_bdf(pci_address(properties))
        self._counters: list[Any] = []

    def read(self) -> Reading:
        # What a GPU lacks reads as the text N/A.
        reported = self._smi.amdsmi_get_gpu_metrics_info(self._gpu)
        metrics = {name: value for name, value in reported.items() if value != "N/A"}
        before, self._counters = self._counters, [metrics.get(name) for name in _AMD_COUNTERS]
        is_throttled = bool(metrics.get("throttle_status")) or before != self._counters
        return Reading(metrics.get("current_gfxclk"), is_throttled)

    def process_ids(self) -> set[int]:
        return {
            process["pid"]
            for process in self._smi.amdsmi_get_gpu_process_list(self._gpu)
            if process["memory_usage"]["vram_mem"] >= _AMD_LEAST_USED_BYTES
        }

    def power_limit_w(self) -> float | None:
        cap = float(self._smi.amdsmi_get_power_cap_info(self._gpu)["power_cap"])
        return (cap / 1e6 if cap > _MOST_WATTS else cap) or None


def open_monitor(vendor: str, properties: Any) -> Monitor:
    """Finds the GPU by its own id, since the libraries ignore the visibility variables."""
    monitor_type = _AmdSmi if vendor == "rocm" else _Nvml
    return ask(lambda: monitor_type(properties)) or Monitor()


def ask(question: Callable[[], Answer]) -> Answer | None:
    """Returns None if the library cannot answer, as happens in virtual machines and on some models."""
    with contextlib.suppress(Exception):  # Each library has error classes of its own.
        return question()
    return None


def pci_address(properties: Any) -> str:
    """Returns the GPU's address as Linux and AMD SMI spell it."""
    return f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
