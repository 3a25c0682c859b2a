"""Takes the checksum of a sample's outputs, and poisons them. Both are cheap enough to leave the caches warm."""

import ctypes
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.kernels.input_values import WORDS_PER_ROW

Checksum = tuple[Any, ...]

_MOST_POISONED_ELEMENTS = 1 << 17
_MOST_LIGHTLY_POISONED_ELEMENTS = 1 << 9
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Outputs:
    """Outputs holds what one call returned.

    Making one raises `Mismatch` for a tensor that could delay its work until it is read, outside the timed span.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(map(_require_plain, values))
        self._tensors = [value for value in self.values if isinstance(value, Tensor)]

    def checksum(self) -> Checksum:
        """Returns a value that is equal for outputs with the same shapes, layouts, dtypes, devices and bits."""
        parts = (
            (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, _digest(tensor))
            for tensor in self._tensors
        )
        return len(self.values), *parts

    def poison(self, inputs: Sequence[Tensor], offset: int) -> None:
        """Makes the values wrong, so that no later call can pass by leaving this memory as it is.

        It treats each element as an integer `x` and writes `-x`, so doing it twice restores the values. Zeros stay,
        which allows a kernel to write the zeros of its own buffer only once. In a large output only every n-th
        element is poisoned, from `offset` on. An output that shares an input's memory is left alone.
        """
        with torch.inference_mode():  # A tensor that was made in this mode cannot be written outside it.
            for elements in self._spread_elements(inputs, offset, _MOST_POISONED_ELEMENTS):
                elements.neg_()

    def poison_lightly(self, inputs: Sequence[Tensor], offset: int) -> None:
        """Makes a few hundred values wrong, which is too quick to cool the caches. It never undoes `poison`."""
        with torch.inference_mode():
            for elements in self._spread_elements(inputs, offset, _MOST_LIGHTLY_POISONED_ELEMENTS):
                elements.mul_(3)

    def _spread_elements(self, inputs: Sequence[Tensor], offset: int, most: int) -> Iterator[Tensor]:
        """Yields a view of up to `most` evenly spaced elements of each output, as integers."""
        untouchable = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        for tensor in self._tensors:
            flat, address = _flat_view(tensor), tensor.untyped_storage().data_ptr()
            if flat is not None and address not in untouchable:
                step = 1 + len(flat) // most
                yield flat[offset % step :: step].view(_INTEGER_OF_SIZE[min(8, tensor.element_size())])
                untouchable.add(address)  # Another view of this memory would negate it back.

    def has_nonzero_bits(self) -> bool:
        """Says whether any output has a bit set."""
        return any(bool(_bytes_of(tensor).any()) for tensor in self._tensors)


def _require_plain(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if type(value) not in (Tensor, torch.nn.Parameter):
        raise Mismatch(
            f"returned a {type(value).__name__}, which could compute when it is read, not a plain tensor"
        )
    plain = Tensor.detach(value)  # This new object has none of the methods that the kernel may have replaced.
    if plain.is_neg() or plain.layout != torch.strided or plain.is_meta:
        raise Mismatch("returned a tensor whose memory does not hold its values")
    return plain


def _flat_view(tensor: Tensor) -> Tensor | None:
    """Returns the elements in the order of their memory, or None if that memory has gaps or overlaps."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.as_strided((tensor.numel(),), (1,)) if tensor.is_contiguous() else None


def _bytes_of(tensor: Tensor) -> Tensor:
    flat = _flat_view(tensor)
    if flat is None or flat.storage_offset() * flat.element_size() % 8:
        flat = tensor.clone(memory_format=torch.contiguous_format).as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8)


def _digest(tensor: Tensor) -> int:
    """Views the bytes as a table of words, sums each column on the device, and returns the CRC of those sums.

    That takes one pass at the speed of memory, and copies only one row to the host.
    """
    data = _bytes_of(tensor)
    in_whole_rows = len(data) - len(data) % (8 * WORDS_PER_ROW)
    digest = zlib.crc32(_copy_to_host(data[in_whole_rows:]))
    if in_whole_rows:
        # If 64-bit elements were summed as 64-bit words, an even number of wrong signs would cancel.
        words = data[:in_whole_rows].view(torch.int32 if tensor.element_size() >= 8 else torch.int64)
        digest = zlib.crc32(_copy_to_host(words.view(-1, WORDS_PER_ROW).sum(0)), digest)
    return digest


def _copy_to_host(flat: Tensor) -> bytes:
    """This avoids numpy, which the Python environment of a pair's side may lack."""
    copy = flat.cpu()
    return ctypes.string_at(copy.data_ptr(), copy.nbytes)
