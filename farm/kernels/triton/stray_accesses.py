"""Finds the loads and stores of an interpreted Triton kernel that miss their tensor."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from farm.core.checks import Mismatch
from farm.kernels.triton.addresses import Access
from farm.kernels.triton.interpreter_hooks import Observer, following_accesses, source_line

_MOST_LISTED = 3


class StrayAccesses(Observer):
    """This masks off the stray lanes of each access, and describes the first ones of each line of source."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, str], str] = {}

    def launch(self, run: Callable[[], None]) -> None:
        run()
        self.raise_if_found()

    def raise_if_found(self) -> None:
        """Raises `Mismatch` if any access was stray."""
        if self.found:
            raise Mismatch("; ".join(list(self.found.values())[:_MOST_LISTED]))

    def allow(self, access: Access) -> np.ndarray:
        stray = access.stray_lanes()
        if stray.any() and (key := (source_line(), access.verb)) not in self.found:
            self.found[key] = f"{key[0]} {_describe(access, stray)}"
        return access.active & ~stray


@contextlib.contextmanager
def watching_accesses() -> Iterator[StrayAccesses]:
    """Raises Mismatch after an interpreted launch that has reached outside a tensor, even if no value was used.

    The end of the block raises it again, since the code around the launch may catch it. Stray lanes are masked off,
    so they cannot corrupt the process. Compiled kernels are not watched, and neither are pointers that come from an
    integer, a `tl.where` or a tensor descriptor.
    """
    strays = StrayAccesses()
    try:
        with following_accesses(strays):
            yield strays
    except Exception:
        if not strays.found:  # Otherwise, the stray access is the likely cause, and says more.
            raise
    strays.raise_if_found()


def _describe(access: Access, stray: np.ndarray) -> str:
    argument = access.argument
    assert argument
    offsets = np.unique(argument.index_of(access.addresses[stray]))
    first, last = int(offsets[0]), int(offsets[-1])
    if first >= argument.extent:
        place = "past the end of"
    elif last < 0:
        place = "before the start of"
    else:
        place = "in the gaps of" if first >= 0 and last < argument.extent else "outside"
    where = f"offset {first:,}" if first == last else f"{len(offsets):,} offsets from {first:,} to {last:,}"
    return (
        f"{access.verb} {place} {argument.name}, at {where} "
        f"(its shape is {list(argument.shape)}, with strides {list(argument.strides)})"
    )
