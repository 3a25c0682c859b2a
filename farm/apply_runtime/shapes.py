"""A set of shapes, with which a router rejects most calls before it maps them to cases."""

from operator import le, sub

from registry.tensors import Shape


class Shapes:
    """A Shapes set holds some exact shapes, and all the shapes between the two ends of each range."""

    def __init__(self) -> None:
        self._exact: set[Shape] = set()
        self._spans: set[tuple[Shape, Shape]] = set()

    def add(self, low: Shape, high: Shape) -> None:
        """Adds all the shapes from `low` to `high`."""
        if low == high:
            self._exact.add(low)
        else:
            self._spans.add((low, high))

    def __len__(self) -> int:
        return len(self._exact) + sum(max(map(sub, high, low)) for low, high in self._spans)

    def __contains__(self, shape: Shape) -> bool:
        return shape in self._exact or any(
            len(low) == len(shape) and all(map(le, low, shape)) and all(map(le, shape, high))
            for low, high in self._spans
        )
