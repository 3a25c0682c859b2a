"""Puts a tensor's memory between two zones of poison, which show a stray write and spoil a stray read."""

import enum
import functools
import math

import torch
from torch import Tensor

_ZONE_ELEMENTS = 1 << 14
_LEAST_ZONE_BYTES = 1 << 15
INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
VARIANTS = 16
"""There are this many variants of each poison, so that a copy from one zone to another changes the second."""


class Poison(enum.Enum):
    """A Poison is what fills the memory that a kernel must not touch. Each kind shows faults that the other hides."""

    FINITE = enum.auto()
    """These are large numbers of both signs. A maximum or a comparison would ignore a NaN, but not these."""
    NAN = enum.auto()
    """These are signalling NaNs. They survive a product with 0, and any arithmetic changes their bits."""


class GuardedMemory:
    """A GuardedMemory is a storage with a guard zone on each side.

    The zones lie outside `storage`, so a tensor in it has the offset and the storage size that it would have without
    them. Such a storage cannot be resized.
    """

    def __init__(
        self, elements: int, dtype: torch.dtype, device: torch.device, variant: int, offset: int = 0
    ) -> None:
        """The storage holds `offset` elements that count as part of the first zone, and then `elements` more."""
        width = dtype.itemsize
        zone = max(_ZONE_ELEMENTS * width, _LEAST_ZONE_BYTES)
        start, end = zone + offset * width, zone + (offset + elements) * width
        whole = torch.empty(end + zone, dtype=torch.uint8, device=device)
        self._dtype, self._variant = dtype, variant
        self.from_storage_on = whole[zone:]
        """These are the bytes of the storage, and then those of the second zone."""
        self._storage_bytes = slice(zone, end)
        self._before, self.inside, self._after = (
            part.view(INTEGER_OF_SIZE[min(width, 8)])
            for part in (whole[start - zone : start], whole[start:end], whole[end:])
        )
        self.address = self.from_storage_on.data_ptr()
        self._poisoned = torch.empty_like(self._before)

    def new_tensor(self) -> Tensor:
        """Returns a flat tensor that spans the storage."""
        storage = self.inside.untyped_storage()[self._storage_bytes]
        return torch.empty(0, dtype=self._dtype, device=self.inside.device).set_(storage)

    def poison_zones(self, poison: Poison) -> None:
        """Fills both zones."""
        self.fill(self._poisoned, poison)
        self._before.copy_(self._poisoned)
        self._after.copy_(self._poisoned)

    def fill(self, bits: Tensor, poison: Poison) -> None:
        """Fills a flat tensor of the same dtype as `inside` with this memory's variant of the poison."""
        for start, value in enumerate(_poison_bits(self._dtype, poison, self._variant % VARIANTS)):
            bits[start::2].fill_(value)

    def describe_stray_write(self, name: str) -> str | None:
        """Returns a message if a zone has changed, and otherwise None. `name` is what it calls the tensor."""
        parts = max(1, self._dtype.itemsize // 8)
        for zone, side in ((self._after, "past the end"), (self._before, "before the start")):
            if not torch.equal(zone, self._poisoned):
                changed = (zone != self._poisoned).cpu().view(-1, parts).any(1)
                distances = (changed if zone is self._after else changed.flip(0)).nonzero()[:, 0] + 1
                nearest, furthest = int(distances[0]), int(distances[-1])
                span = f"{nearest:,}" if nearest == furthest else f"{nearest:,} to {furthest:,}"
                beyond = " or more" if furthest == len(changed) else ""
                return f"wrote {count_elements(len(distances))} outside {name}, {span}{beyond} {side}"
        return None


def count_elements(count: int) -> str:
    """Returns a phrase such as "1 element" or "1,024 elements"."""
    return f"{count:,} element{'s' * (count != 1)}"


@functools.cache
def _poison_bits(dtype: torch.dtype, poison: Poison, variant: int) -> tuple[int, int]:
    """Returns the bits of the even and of the odd elements, as integers."""
    is_nan = poison is Poison.NAN
    if not (dtype.is_floating_point or dtype.is_complex):
        # An integer may be used as an index, and a small one gives a wrong answer where a large one would crash.
        first = 1 + variant + VARIANTS * is_nan
        return first, first + 1
    if dtype.itemsize == 1:
        return (0x7F, -1) if is_nan else (0x60 + variant, 0x60 + variant - 0x80)
    size = math.inf if is_nan else 1024.0 + 64 * variant
    pair = torch.tensor([size, -size], dtype=dtype.to_real(), device="cpu")
    even, odd = (bits + is_nan * (1 + variant) for bits in pair.view(INTEGER_OF_SIZE[pair.itemsize]).tolist())
    if dtype == torch.complex64 or dtype == torch.complex32:  # One integer holds both parts.
        even, odd = ((bits << 8 * pair.itemsize) + even for bits in (even, odd))
    return even, odd
