"""Says how many elements of an output are wrong, and where they lie."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from registry.tensors import Shape

_MOST_LISTED = 4
_MOST_TRACKED = 1 << 16


class Extent:
    """An Extent gathers the positions of an output's wrong elements, one dimension at a time."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self.count = shape, 0
        self._axes = [_Axis(size) for size in shape]

    def add(self, count: int, indices: Sequence[Tensor]) -> None:
        """Takes in that many wrong elements, with a tensor of their indices for each dimension."""
        self.count += count
        for axis, along in zip(self._axes, indices, strict=False):
            axis.add(along)

    def __str__(self) -> str:
        """Returns a phrase such as "512 of 64,000, all in columns 992 to 999"."""
        total, rank = math.prod(self._shape), len(self._shape)
        share = f"{self.count:,} of {total:,}"
        if self.count == total:
            return share
        nouns = {0: "position"} if rank == 1 else {rank - 2: "row", rank - 1: "column"}
        places = []
        for dimension, axis in enumerate(self._axes):
            if indices := axis.describe():
                noun = nouns.get(dimension, "position") + "s" * (axis.lowest != axis.highest)
                places.append(
                    f"{noun} {indices}" + ("" if dimension in nouns else f" of dimension {dimension}")
                )
        if not places:
            return f"{share}, scattered"
        return f"{share}, {'all in' if self.count > 1 else 'in'} {' and '.join(places)}"


class _Axis:
    """An _Axis holds the indices along one dimension at which an element is wrong."""

    def __init__(self, size: int) -> None:
        self._size, self.lowest, self.highest = size, size, -1
        self._indices: Tensor | None = torch.empty(0, dtype=torch.int64, device="cpu")
        """These are sorted. They are None once there are too many to keep."""

    def add(self, indices: Tensor) -> None:
        """Takes in more indices, which may repeat."""
        lowest, highest = int(indices.min()), int(indices.max())
        self.lowest, self.highest = min(self.lowest, lowest), max(self.highest, highest)
        if self._indices is not None and len(self._indices) < self._size:
            distinct = (indices - lowest).bincount().nonzero()[:, 0].cpu() + lowest
            merged = torch.cat([self._indices, distinct]).unique()
            self._indices = merged if len(merged) <= _MOST_TRACKED else None

    def describe(self) -> str | None:
        """Returns the indices in words, or None if they show no pattern along this dimension."""
        span, length = f"{self.lowest} to {self.highest}", self.highest - self.lowest + 1
        if self._indices is None:
            return span if length < 0.99 * self._size else None
        count, steps = len(self._indices), self._indices.diff().unique().tolist()
        if count == self._size:
            return None
        if count == 1:
            return str(self.lowest)
        if steps == [1]:
            return span
        if count <= _MOST_LISTED:
            return ", ".join(map(str, self._indices.tolist()))
        if len(steps) == 1:
            return f"{span} in steps of {steps[0]}"
        return span if 2 * length <= self._size else None
