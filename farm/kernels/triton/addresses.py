"""Tells which addresses of a load or store belong to the tensor that its pointer came from."""

from dataclasses import dataclass

import numpy as np
import torch


class Argument:
    """An Argument describes the memory of one tensor that a launch was given."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name, self.shape, self.strides = name, tuple(tensor.shape), tensor.stride()
        self.start, self.element_bytes = tensor.data_ptr(), tensor.element_size()
        self.storage = tensor.untyped_storage().data_ptr()
        self.relatives = [self]
        """These are the launch's views of the same storage. A kernel may reach one through another."""
        self._axes = sorted(
            (stride, size)
            for stride, size in zip(self.strides, self.shape, strict=True)
            if stride and size > 1
        )
        extent, has_gaps, overlaps = 1, False, False
        for stride, size in self._axes:
            has_gaps, overlaps = has_gaps or stride > extent, overlaps or stride < extent
            extent += stride * (size - 1)
        self.extent = extent if tensor.numel() else 0
        # Where axes overlap, an address has no single index, so only the extent is checked.
        self._checks_gaps = has_gaps and not overlaps

    def index_of(self, addresses: np.ndarray) -> np.ndarray:
        """Returns how many elements after the tensor's first one each address is."""
        return (addresses - self.start) // self.element_bytes

    def holds(self, addresses: np.ndarray) -> np.ndarray:
        """Returns for each address whether it is in one of the tensor's elements."""
        rest = self.index_of(addresses)
        inside = (rest >= 0) & (rest < self.extent)
        if not self._checks_gaps:
            return inside
        for stride, size in reversed(self._axes):
            position, rest = np.divmod(rest, stride)
            inside &= position < size
        return inside & (rest == 0)


@dataclass(frozen=True)
class Access:
    """An Access is one load, store or atomic operation of one program."""

    verb: str
    argument: Argument | None
    """This is None if the pointer's origin is unknown, as when it was read from a table."""
    addresses: np.ndarray
    width: int
    """This is the number of bytes at each address."""
    active: np.ndarray
    intended: np.ndarray | None
    """If an offset wrapped, these are the addresses that 64-bit arithmetic would give."""

    def stray_lanes(self) -> np.ndarray:
        """Returns the active lanes that are outside the pointer's tensor."""
        if self.argument is None:
            return np.zeros_like(self.active)
        stray = self.active
        for view in self.argument.relatives:
            inside = view.holds(self.addresses)
            if self.width > view.element_bytes:
                inside &= view.holds(self.addresses + self.width - 1)
            stray = stray & ~inside
        return stray
