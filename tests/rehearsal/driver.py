"""The driver's view of a GPU: its compute mode, and which processes have a context on it.

Processes see each other through the folder that FARM_REHEARSAL_DRIVER names. Each context is a file there, named
GPU-PID. As in a container, the driver reports other ids than those which the processes know.
"""

import os
from pathlib import Path

import psutil

from tests import rehearsal

FOLDER_VARIABLE, EXCLUSIVE_VARIABLE = "FARM_REHEARSAL_DRIVER", "FARM_REHEARSAL_EXCLUSIVE"
POWER_LIMIT_W = 650
HOST_ID_OFFSET = 5_000_000
_own_contexts = set()


def local_ids(gpu, folder=None):
    """Returns the living processes that have a context on the GPU."""
    folder = folder or os.environ.get(FOLDER_VARIABLE)
    names = os.listdir(folder) if folder else _own_contexts
    ids = [int(name.partition("-")[2]) for name in names if name.startswith(f"{gpu}-")]
    return [pid for pid in ids if _is_alive(pid)]


def host_ids(gpu):
    """Returns those processes as the vendors' libraries name them."""
    return [pid + HOST_ID_OFFSET for pid in local_ids(gpu)]


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _open_context(gpu):
    if (name := f"{gpu}-{os.getpid()}") in _own_contexts:
        return
    if EXCLUSIVE_VARIABLE in os.environ and local_ids(gpu):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    _own_contexts.add(name)
    if folder := os.environ.get(FOLDER_VARIABLE):
        Path(folder, name).touch()


def install():
    """Makes waiting for the GPU, or asking for its free memory, open a context. Reading its properties does not."""
    import torch

    def needing_context(function):
        def call(*arguments, **keywords):
            for gpu in rehearsal.visible_gpus()[torch.cuda.current_device() :][:1]:
                _open_context(gpu)
            return function(*arguments, **keywords)

        return call

    torch.cuda.synchronize = needing_context(torch.cuda.synchronize)
    torch.cuda.mem_get_info = needing_context(torch.cuda.mem_get_info)
