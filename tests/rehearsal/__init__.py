"""A stand-in for NVIDIA and AMD GPUs, on which farm's GPU code runs unchanged. It computes on the CPU.

It proves farm's logic and says nothing of a real GPU: its name and its target contain "rehearsal".

| File | Stands in for |
|---|---|
| `tensors.py` | The device. Its tensors are real `cuda` tensors, which refuse a CPU operand or generator. |
| `runtime.py` | `torch.cuda` and the Triton driver |
| `streams.py` | Streams, events, graphs and the profiler |
| `faults.py` | A failed assertion in a kernel |
| `memory.py` | The caching allocator, with a size that a variable sets |
| `blas.py`, `dnn.py` | TunableOp; cuDNN and MIOpen, with their caches and files |
| `llm_products.py`, `attention.py` | The rules of `_scaled_mm`, `_grouped_mm` and the fused attention kernels |
| `generators.py` | The seed of each GPU |
| `driver.py` | The list of processes on a GPU, and exclusive-process mode |
| `site/` | NVML and AMD SMI, and the hook that brings all this into each new process |
"""

import os
from pathlib import Path

VENDOR_VARIABLE, COUNT_VARIABLE = "FARM_REHEARSAL", "FARM_REHEARSAL_GPUS"
VENDORS = ("cuda", "rocm")
_VISIBILITY = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}


def environment(vendor, gpus=1):
    """The variables under which a process, and all that it starts, sees the GPUs."""
    here = Path(__file__).parent
    return {
        VENDOR_VARIABLE: vendor,
        COUNT_VARIABLE: str(gpus),
        "PYTHONPATH": f"{here / 'site'}{os.pathsep}{here.parent.parent}",
        "TRITON_INTERPRET": "1",
    }


def vendor():
    return os.environ[VENDOR_VARIABLE]


def installed_gpus():
    return list(range(int(os.environ[COUNT_VARIABLE])))


def visible_gpus():
    """As the vendor's runtime filters them. HIP counts within what ROCR lets through."""

    def chosen(gpus, name):
        words = os.environ[name].split(",")
        return [gpus[int(each)] for each in words if each.isdigit() and int(each) < len(gpus)]

    gpus = installed_gpus()
    if vendor() == "rocm" and "ROCR_VISIBLE_DEVICES" in os.environ:
        gpus = chosen(gpus, "ROCR_VISIBLE_DEVICES")
    return next((chosen(gpus, name) for name in _VISIBILITY[vendor()] if name in os.environ), gpus)


def is_throttled():
    """Tests make this file to heat the device up."""
    return os.path.exists(os.environ.get("FARM_REHEARSAL_HOT", ""))
