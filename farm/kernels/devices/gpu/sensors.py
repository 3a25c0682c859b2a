"""A GPU's clock, and whether heat or power is holding it down, through the vendor's own library."""

import contextlib
from typing import Any

from farm.kernels.device import Reading, Sensors, no_sensors

# NVML's reasons that slow a GPU which has work: the power cap, three slowdowns by hardware and one by software.
_NVML_SLOWDOWNS = 0x04 | 0x08 | 0x40 | 0x80 | 0x20
# An MI300 has no throttle status. These count the time that it spent at each limit.
_AMD_COUNTERS = tuple(
    f"{each}_residency_acc" for each in ("ppt", "prochot", "socket_thm", "vr_thm", "hbm_thm")
)


def gpu_sensors(vendor: str, properties: Any) -> Sensors:
    """The GPU is found by its own id, since the libraries ignore the visibility variables."""
    with contextlib.suppress(Exception):  # each library has errors of its own, and both are optional
        sensors = _amd_smi(properties) if vendor == "rocm" else _nvml(properties)
        sensors()
        return sensors
    return no_sensors


def _nvml(properties: Any) -> Sensors:
    import pynvml

    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{properties.uuid}")
    return lambda: Reading(
        pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
        bool(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) & _NVML_SLOWDOWNS),
    )


def _amd_smi(properties: Any) -> Sensors:
    import amdsmi

    amdsmi.amdsmi_init()
    address = f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
    gpu = amdsmi.amdsmi_get_processor_handle_from_bdf(address)
    counters: list[Any] = []

    def read() -> Reading:
        # What a GPU lacks reads as the text N/A.
        metrics = {
            name: each for name, each in amdsmi.amdsmi_get_gpu_metrics_info(gpu).items() if each != "N/A"
        }
        before, counters[:] = list(counters), map(metrics.get, _AMD_COUNTERS)
        return Reading(
            metrics.get("current_gfxclk"), bool(metrics.get("throttle_status")) or before != counters
        )

    return read
