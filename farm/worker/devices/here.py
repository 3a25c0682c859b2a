"""The device of a process that is no slot, such as the user's own. Asking changes nothing in the process."""

import torch

from farm.errors import FarmError
from farm.worker.devices.cpu import host_name, host_target
from farm.worker.devices.gpu import gpu_target
from registry import Target


def target_here(device: str) -> Target:
    """`device` is as --device takes it."""
    return gpu_target(torch.cuda.get_device_properties(None)) if _is_gpu(device) else host_target()


def name_here(device: str) -> str:
    return torch.cuda.get_device_name() if _is_gpu(device) else host_name()


def _is_gpu(device: str) -> bool:
    if device == "gpu" and not torch.cuda.is_available():
        raise FarmError(f"torch {torch.__version__} sees no GPU here")
    return device != "cpu" and torch.cuda.is_available()
