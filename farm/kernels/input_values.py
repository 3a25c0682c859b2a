"""Draws seeded random inputs for a case, and notices if a kernel changes them."""

import functools
import math
from collections.abc import Callable, Collection, Sequence

import torch
from torch import Tensor

from farm.kernels.guard_zones import VARIANTS, GuardedMemory, Poison, count_elements
from registry import Signature, TensorSpec
from registry.catalog import op_named
from registry.dtypes import DTYPES, UNIT_ROUNDOFF

WORDS_PER_ROW = 509  # This is a prime, so that a tensor's rows do not line up with the fingerprint's rows.
_ROWS_PER_BLOCK = 31  # This is odd, because an even number of changed signs would cancel in a sum.
_FEWEST_FOLDED_ROWS = 256
# A CPU draws random numbers ten times slower than it copies them, so large inputs are cut from a pool.
_POOL_ELEMENTS, _MOST_POOLS = 1 << 21, 4
_TILE_ELEMENTS = 65_521
_LARGEST_OFFSET = 1 << 22  # A larger storage offset is reduced modulo this, which keeps the alignment.
MOST_DRAWN_AT_ONCE = 1 << 26
"""Narrow values are drawn in float32, this many at a time."""


def torch_dtype(name: str) -> torch.dtype:
    """Returns the torch dtype with this name."""
    return getattr(torch, name)


class Inputs:
    """This holds a case's input tensors.

    Each is a view of a flat buffer, since strides may leave gaps or overlap. The gaps, and a guard zone on each side,
    hold poison.
    """

    def __init__(self, signature: Signature, device: torch.device, seed: int) -> None:
        self.signature, self.device = signature, device
        self.specs = signature.inputs()
        self._generator = torch.Generator(device)
        self._buffers = [_Buffer(spec, device, position) for position, spec in enumerate(self.specs)]
        self.draw(seed)

    def draw(self, seed: int) -> None:
        """Draws new values into the same memory, so a kernel that caches results by address gives a wrong
        answer.
        """
        op = op_named(self.signature.op)
        if op.draw:
            for buffer, tensor in zip(self._buffers, op.draw(self.signature, seed, self.device), strict=True):
                buffer.take(tensor)
        else:
            self._generator.manual_seed(seed)
            for buffer in self._buffers:
                _fill(buffer.flat, buffer.spec, self._generator)
        if op.prepare:
            op.prepare(self.signature, *(buffer.shaped(buffer.flat) for buffer in self._buffers))
        for buffer in self._buffers:
            buffer.poison_gaps()
        self._renew()

    def change(self, update: Callable[..., None]) -> None:
        """Lets a function update the inputs in place, and makes the result the values that checks expect."""
        try:
            update(*self.tensors)
        finally:
            self._renew()

    def poison(self, poison: Poison) -> None:
        """Fills the guard zones and gaps anew, and makes the present values the ones that checks expect."""
        for buffer in self._buffers:
            buffer.poison = poison
            buffer.memory.poison_zones(poison)
            buffer.poison_gaps()
        self._renew()

    def describe_stray_write(self) -> str | None:
        """Returns a message if a guard zone or a gap has been written, and otherwise None."""
        return next(filter(None, (buffer.describe_stray_write() for buffer in self._buffers)), None)

    def snapshot(self) -> list[Tensor]:
        """Returns a copy of the drawn values, for `load` or `overwrite`."""
        return [buffer.drawn.clone() for buffer in self._buffers]

    def load(self, snapshot: list[Tensor]) -> None:
        """Restores the values of a snapshot, and makes them the values that checks expect."""
        self.overwrite(snapshot)
        self._renew()

    def overwrite(self, snapshot: list[Tensor], *, unnoticed: bool = False) -> None:
        """Copies a snapshot into the inputs, while checks still expect the earlier values.

        With `unnoticed`, torch's version counters do not record the write.
        """
        for buffer, values in zip(self._buffers, snapshot, strict=True):
            (buffer.flat.data if unnoticed else buffer.flat).copy_(values)

    def _renew(self) -> None:
        """Records the current values, and makes new views in case a kernel has changed the old ones."""
        for buffer in self._buffers:
            buffer.remember()
        self.tensors = [buffer.shaped(buffer.flat) for buffer in self._buffers]

    def restore(self) -> None:
        """Undoes the updates that the op is allowed to make."""
        for buffer in self._buffers:
            if buffer.spec.mutated:
                buffer.flat.copy_(buffer.drawn)

    def first_changed(self) -> str | None:
        """Returns the name of an input that was changed although the op may not change it, or None."""
        for spec, tensor, buffer in zip(self.specs, self.tensors, self._buffers, strict=True):
            if tensor.shape != spec.shape or tensor.stride() != spec.strides or buffer.was_overwritten():
                return spec.name
        return None

    def drawn(self) -> list[Tensor]:
        """Returns views of the values as they were drawn, which hold only while `first_changed` finds nothing."""
        return [buffer.shaped(buffer.drawn) for buffer in self._buffers]

    def exact(self) -> list[Tensor]:
        """Returns copies of the values as they were drawn, with floating ones widened to float64."""
        return self.copied(self.drawn(), copy_as_float64)

    def copied(self, tensors: Sequence[Tensor], copy: Callable[[Tensor], Tensor]) -> list[Tensor]:
        """Copies one tensor for each input, but for those that the op's reference takes as they are."""
        kept, pairs = unwidened_inputs(self.signature), zip(self.specs, tensors, strict=True)
        return [tensor if spec.name in kept else copy(tensor) for spec, tensor in pairs]


def unwidened_inputs(signature: Signature) -> Collection[str]:
    """Returns the names of the inputs that the op's reference takes in their own dtype, without a copy."""
    hook = op_named(signature.op).unwidened
    return hook(signature) if hook else ()


def copy_as_float64(tensor: Tensor) -> Tensor:
    """Returns a copy, which is in float64 if the tensor is floating."""
    is_floating = str(tensor.dtype).removeprefix("torch.") in UNIT_ROUNDOFF
    return tensor.to(torch.float64 if is_floating else tensor.dtype, copy=True)


def copy_with_strides(tensor: Tensor) -> Tensor:
    """Returns a copy with the same strides, even if they leave gaps or overlap."""
    extent = TensorSpec("", tuple(tensor.shape), "", tensor.stride()).extent
    return tensor.as_strided((extent,), (1,)).clone().as_strided(tensor.shape, tensor.stride())


class _Buffer:
    """A buffer is the memory of one input.

    It detects changes with a fingerprint, because a copy would double a case's memory.
    """

    def __init__(self, spec: TensorSpec, device: torch.device, position: int) -> None:
        self.spec, self.poison = spec, Poison.FINITE
        offset, variant = spec.offset % _LARGEST_OFFSET, position % (VARIANTS // 2)
        self.memory = GuardedMemory(spec.extent, torch_dtype(spec.dtype), device, variant, offset)
        self.memory.poison_zones(self.poison)
        self.drawn = self.flat = self.memory.new_tensor()[offset:]
        # The words begin at a multiple of 8 bytes and fill whole rows, so they reach a little into the zones.
        start, lead = divmod(offset * DTYPES[spec.dtype].bytes, 8)
        rows = math.ceil((lead + self.flat.nbytes) / (8 * WORDS_PER_ROW))
        words = self.memory.from_storage_on[8 * start : 8 * (start + rows * WORDS_PER_ROW)]
        self._words = words.view(torch.int64).view(rows, WORDS_PER_ROW)
        self._distinct_shape = [
            size if step else 1 for size, step in zip(spec.shape, spec.strides, strict=True)
        ]
        self._has_gaps = math.prod(self._distinct_shape) < spec.extent

    def poison_gaps(self) -> None:
        """Fills the memory between the input's elements."""
        if self._has_gaps:
            values = self._elements_of(self.memory.inside).clone()
            self.memory.fill(self.memory.inside, self.poison)
            self._elements_of(self.memory.inside).copy_(values)

    def describe_stray_write(self) -> str | None:
        """Returns a message if a guard zone or a gap has been written, and otherwise None."""
        name, bits = f"input {self.spec.name}", self.memory.inside
        if (message := self.memory.describe_stray_write(name)) or not self._has_gaps:
            return message
        if self.spec.mutated:
            expected = self.drawn.view(bits.dtype)
        elif self.was_overwritten():
            self.memory.fill(expected := torch.empty_like(bits), self.poison)
        else:
            return None
        changed = bits != expected
        self._elements_of(changed).fill_(False)
        if not (count := int(changed.count_nonzero())):
            return None
        return (
            f"wrote {count_elements(count)} into the gaps of {name}, which has shape {list(self.spec.shape)} and "
            f"strides {self.spec.strides}; the first lies {int(changed.byte().argmax()):,} after its start"
        )

    def _elements_of(self, flat: Tensor) -> Tensor:
        return flat.as_strided(self._distinct_shape, self.spec.strides)

    def shaped(self, flat: Tensor) -> Tensor:
        """Returns a view of `flat` with the input's shape and strides."""
        # The view is detached, so that a compiler sees a plain tensor and not a view of its buffer.
        return flat.as_strided(self.spec.shape, self.spec.strides).detach()

    def take(self, tensor: Tensor) -> None:
        """Copies the tensor's values into the buffer."""
        if self.spec.has_strides(tensor.stride()):  # torch refuses to copy into overlapping strides.
            self.flat.copy_(tensor.as_strided(self.flat.shape, (1,)))
        else:
            self.shaped(self.flat).copy_(tensor)

    def remember(self) -> None:
        """Records the current values: as a copy if the op may update them, and otherwise as a fingerprint."""
        if self.spec.mutated:
            self.drawn = self.flat.clone() if self.drawn is self.flat else self.drawn.copy_(self.flat)
        else:
            self._remembered = self._fingerprint()

    def was_overwritten(self) -> bool:
        """Says whether a read-only input has changed since `remember`."""
        return not self.spec.mutated and not torch.equal(self._fingerprint(), self._remembered)

    def _fingerprint(self) -> Tensor:
        """Returns the sums of the 64-bit words along columns, and along rows or blocks of rows.

        Changing one word changes two sums, and so does moving a word to another block.
        """
        table = folded_rows(self._words)
        return torch.cat([table.sum(0), table.sum(1)])


def folded_rows(table: Tensor) -> Tensor:
    """Adds up each block of a table's rows, which keeps the sums of its columns.

    On a CPU that reads the memory in order, which is over twice as fast as summing whole columns.
    """
    in_blocks = len(table) - len(table) % _ROWS_PER_BLOCK
    if not table.is_cpu or in_blocks < _FEWEST_FOLDED_ROWS:
        return table
    return torch.cat([table[:in_blocks].view(-1, _ROWS_PER_BLOCK, table.shape[1]).sum(1), table[in_blocks:]])


def _fill(buffer: Tensor, spec: TensorSpec, generator: torch.Generator) -> None:
    low, high = spec.values
    if buffer.dtype == torch.bool:
        buffer.bernoulli_(0.5, generator=generator)
    elif not buffer.is_floating_point():
        buffer.random_(int(low), int(high) + 1, generator=generator)
    elif buffer.is_cpu and buffer.element_size() <= 4 and len(buffer) > _TILE_ELEMENTS:
        tiles = buffer.split(_TILE_ELEMENTS)
        starts = torch.randint(_POOL_ELEMENTS - _TILE_ELEMENTS, (len(tiles),), generator=generator)
        pool = _pool(low, high, buffer.dtype)
        for tile, start in zip(tiles, starts.tolist(), strict=True):
            tile.copy_(pool[start : start + len(tile)])
    elif buffer.element_size() >= 4:
        buffer.uniform_(low, high, generator=generator)
    else:
        # Values that are drawn in 16 bits lie on a coarse, asymmetric grid, on which sums are too exact.
        for tile in buffer.split(MOST_DRAWN_AT_ONCE):
            tile.copy_(torch.empty_like(tile, dtype=torch.float32).uniform_(low, high, generator=generator))


@functools.lru_cache(maxsize=_MOST_POOLS)
def _pool(low: float, high: float, dtype: torch.dtype) -> Tensor:
    return _unit_pool().mul(high - low).add_(low).to(dtype)


@functools.cache
def _unit_pool() -> Tensor:
    return torch.rand(_POOL_ELEMENTS, dtype=torch.float32, generator=torch.Generator().manual_seed(0))
