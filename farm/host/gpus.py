"""The GPUs of this machine, and the environment variables that choose among them."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

DEVICE_FILES = {"rocm": "/dev/kfd", "cuda": "/dev/nvidia[0-9]*"}

CUDA_VISIBLE, HIP_VISIBLE, ROCR_VISIBLE = (f"{prefix}_VISIBLE_DEVICES" for prefix in ("CUDA", "HIP", "ROCR"))
_NO_DEVICE = ("", "-1", "NoDevFiles")
_WHY_UNCOUNTED = {
    "rocm": "an AMD GPU, but Ray counts none. Ray needs the package amdsmi, in your ROCm's version "
    "(pip install /opt/rocm/share/amd_smi), and access to /dev/kfd and /dev/dri",
    "cuda": "an NVIDIA GPU, but Ray counts none. Check that nvidia-smi works there: "
    "Ray needs the driver's libnvidia-ml.so",
}


def visibility_for_ray() -> dict[str, str | None]:
    """Returns the variables to change so that Ray takes the GPUs that the user chose.

    None unsets a variable.

    On AMD, Ray reads HIP's variable alone, and raises an error if only ROCR's is set.
    """
    if "rocm" not in _vendors() or HIP_VISIBLE in os.environ:
        return {}
    rocr, cuda = os.environ.get(ROCR_VISIBLE), os.environ.get(CUDA_VISIBLE)
    # HIP numbers only the devices that ROCR makes visible. Slurm gives both variables the same list.
    if rocr is not None and cuda in (None, rocr):
        count = 0 if rocr in _NO_DEVICE else len(rocr.split(","))
        return {HIP_VISIBLE: ",".join(map(str, range(count))), CUDA_VISIBLE: None}
    return {} if cuda is None else {HIP_VISIBLE: cuda, CUDA_VISIBLE: None}


def uncounted_gpus() -> str | None:
    """Says what to fix on a machine where Ray counts no GPU. It returns None if no GPU is visible there."""
    variables = os.environ | visibility_for_ray()
    for vendor in _vendors():
        names = (ROCR_VISIBLE, HIP_VISIBLE) if vendor == "rocm" else (CUDA_VISIBLE,)
        if not any(variables.get(name) in _NO_DEVICE for name in names):
            return f"has {_WHY_UNCOUNTED[vendor]}. To measure the CPUs instead, pass --device cpu"
    return None


def _vendors() -> list[str]:
    return [vendor for vendor, pattern in DEVICE_FILES.items() if glob.glob(pattern)]


@contextlib.contextmanager
def set_variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Sets environment variables inside the block.

    None unsets a variable. On exit, only these variables are restored.
    """
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _apply(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
