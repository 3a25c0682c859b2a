"""How alike two cases are, so that one's search may begin where the other's has led."""

import heapq
import math
from collections.abc import Iterable

from farm.tune.trials import Candidate
from registry import Signature

_SEEDS = 2
_OTHER_FORM = 2.0  # another dtype or layout counts as much as a size that is four times as large


class Shape:
    """What of a case bears on its best config."""

    def __init__(self, signature: Signature) -> None:
        specs = (*signature.inputs(), signature.outputs()[0])
        self.group = signature.op, signature.direction, tuple(len(spec.shape) for spec in specs)
        """Only cases of one group can be compared."""
        self._sizes = [math.log2(max(size, 1)) for spec in specs for size in spec.shape]
        layouts = [sorted(range(len(spec.shape)), key=spec.strides.__getitem__) for spec in specs]
        self._form = signature.dtype, layouts

    def distance(self, other: "Shape") -> float:
        differences = sum(ours != theirs for ours, theirs in zip(self._form, other._form, strict=True))
        return math.dist(self._sizes, other._sizes) + _OTHER_FORM * differences


def nearest_winners(shape: Shape, winners: Iterable[tuple[Shape, Candidate]]) -> list[Candidate]:
    alike = (each for each in winners if each[0].group == shape.group and each[0] is not shape)
    return [winner for _, winner in heapq.nsmallest(_SEEDS, alike, key=lambda each: shape.distance(each[0]))]
