"""The part of AMD SMI that Ray and farm call. As on an MI300, only counters tell of throttling."""

import os
from types import SimpleNamespace

from tests import rehearsal
from tests.rehearsal import driver

if rehearsal.vendor() != "rocm" or "FARM_REHEARSAL_NO_LIBRARY" in os.environ:
    raise ImportError("No module named 'amdsmi'")

AmdSmiInitFlags = AmdSmiMemoryType = SimpleNamespace(INIT_AMD_GPUS=2)
AmdSmiLibraryException = OSError
_metrics = {"throttle_status": "N/A", "ppt_residency_acc": 41, "hbm_thm_residency_acc": "N/A"}


def amdsmi_init(flags=2):
    pass


def amdsmi_shut_down():
    pass


def amdsmi_get_processor_handles():
    return rehearsal.installed_gpus()


def amdsmi_get_processor_handle_from_bdf(address):
    return rehearsal.installed_gpus()[int(address.split(":")[1], 16) - 0x1A]


def amdsmi_get_gpu_id(handle):
    return 0


def amdsmi_get_gpu_metrics_info(handle):
    _metrics["ppt_residency_acc"] += rehearsal.is_throttled()
    return _metrics | {"current_gfxclk": 900 if rehearsal.is_throttled() else 1800}


def amdsmi_get_gpu_process_list(handle):
    """A process that computes on another GPU is listed too, without memory."""
    used_bytes = dict.fromkeys(driver.host_ids(handle), 500 << 20) | {driver.HOST_ID_OFFSET: 0}
    return [{"pid": pid, "memory_usage": {"vram_mem": size}} for pid, size in used_bytes.items()]


def amdsmi_get_power_cap_info(handle):
    return {"power_cap": driver.POWER_LIMIT_W * 1_000_000}
