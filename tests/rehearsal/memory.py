"""The device's memory. Every tensor that an op returns is counted, and one that does not fit is refused.

As in PyTorch's caching allocator, freed memory stays reserved until `empty_cache`. Each process has the whole
device to itself, and the temporaries inside one op are not counted.
"""

import collections
import os
import weakref
from dataclasses import dataclass

import torch

from tests.rehearsal import tensors

BYTES_VARIABLE = "FARM_REHEARSAL_MEMORY_BYTES"
_DEFAULT_BYTES = 8 << 30


def total_bytes():
    return int(os.environ.get(BYTES_VARIABLE, _DEFAULT_BYTES))


@dataclass
class _Allocator:
    """This counts the bytes of one GPU."""

    allocated: int = 0
    reserved: int = 0
    peak: int = 0
    fraction: float = 1.0

    def allocate(self, size):
        if self.allocated + size > self.fraction * total_bytes():
            self.empty_cache()
            raise torch.OutOfMemoryError(
                f"CUDA out of memory. Tried to allocate {size} bytes, with {self.allocated} allocated."
            )
        self.allocated += size
        self.reserved, self.peak = max(self.reserved, self.allocated), max(self.peak, self.allocated)

    def free(self, size):
        self.allocated -= size

    def empty_cache(self):
        self.reserved = self.allocated


_allocators = collections.defaultdict(_Allocator)
_counted = weakref.WeakSet()


def _allocator(device=None):
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    return _allocators[torch.cuda.current_device() if index is None else index]


def _counting(alias):
    def counting_alias(tensor, device):
        storage = tensor.untyped_storage() if device.type == "cuda" else None
        # A storage that cannot be resized is borrowed from a tensor that is already on the device.
        if storage is not None and storage.resizable() and storage not in _counted:
            allocator = _allocator(device)
            allocator.allocate(storage.nbytes())
            _counted.add(storage)
            weakref.finalize(storage, allocator.free, storage.nbytes())
        return alias(tensor, device)

    return counting_alias


def _set_fraction(fraction, device=None):
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _allocator(device).fraction = fraction


def _empty_cache():
    for allocator in _allocators.values():
        allocator.empty_cache()


def _reset_peak(device=None):
    _allocator(device).peak = _allocator(device).allocated


def install():
    tensors.alias = _counting(tensors.alias)
    vars(torch.cuda).update(
        mem_get_info=lambda device=None: (total_bytes() - _allocator(device).reserved, total_bytes()),
        memory_allocated=lambda device=None: _allocator(device).allocated,
        memory_reserved=lambda device=None: _allocator(device).reserved,
        max_memory_allocated=lambda device=None: _allocator(device).peak,
        reset_peak_memory_stats=_reset_peak,
        empty_cache=_empty_cache,
        set_per_process_memory_fraction=_set_fraction,
        get_per_process_memory_fraction=lambda device=None: _allocator(device).fraction,
    )
