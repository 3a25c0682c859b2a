"""The part of NVML that Ray and farm call."""

import os
from types import SimpleNamespace

from tests import rehearsal
from tests.rehearsal import driver

NVML_CLOCK_SM = 1
_APPLICATION_CLOCKS, _THERMAL_SLOWDOWN = 0x2, 0x20


class NVMLError(Exception):
    pass


def nvmlInit():
    if rehearsal.vendor() != "cuda" or "FARM_REHEARSAL_NO_LIBRARY" in os.environ:
        raise NVMLError("NVML Shared Library Not Found")


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return len(rehearsal.installed_gpus())


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    if not uuid.startswith("GPU-rehearsal-"):
        raise NVMLError("Not Found")
    return int(uuid.rpartition("-")[2])


def nvmlDeviceGetName(handle):
    return "Rehearsal GPU0"


def nvmlDeviceGetClockInfo(handle, clock):
    return 900 if rehearsal.is_throttled() else 1800


def nvmlDeviceGetCurrentClocksThrottleReasons(handle):
    return _APPLICATION_CLOCKS | _THERMAL_SLOWDOWN * rehearsal.is_throttled()


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=pid, usedGpuMemory=500 << 20) for pid in driver.host_ids(handle)]


def nvmlDeviceGetEnforcedPowerLimit(handle):
    return driver.POWER_LIMIT_W * 1000


def nvmlDeviceGetComputeMode(handle):
    return 3 if driver.EXCLUSIVE_VARIABLE in os.environ else 0
