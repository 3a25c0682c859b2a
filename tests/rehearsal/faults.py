"""A kernel's failed assertion, which the host learns of only later and which no call can clear."""

import os
from types import SimpleNamespace

import torch

from tests import rehearsal
from tests.rehearsal.tensors import KERNELS

_state = SimpleNamespace(has_faulted=False)


def _take(source, index):
    """The GPU's kernel checks the index, so the call itself returns."""
    try:
        return torch.take(source, index)
    except IndexError:
        _state.has_faulted = True
        return source.new_zeros(index.shape)


def install():
    wait_for_device = torch.cuda.synchronize

    def synchronize(device=None):
        wait_for_device(device)
        if _state.has_faulted and rehearsal.vendor() == "rocm":
            os.abort()  # ROCm's runtime ends the process when a queue reports an exception.
        if _state.has_faulted:
            raise RuntimeError("CUDA error: device-side assert triggered")

    KERNELS["take"] = _take
    torch.cuda.synchronize = synchronize
