"""Takes the checksum of a sample's outputs, and poisons them. Both are cheap enough to leave the caches warm."""

import ctypes
import random
import zlib
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.kernels.guard_zones import INTEGER_OF_SIZE
from farm.kernels.input_values import WORDS_PER_ROW, folded_rows

Checksum = tuple[Any, ...]

_MOST_POISONED_ELEMENTS = 1 << 17
_LIGHTLY_POISONED_ELEMENTS = 8
_C_INTEGER_OF_SIZE: dict[int, Any] = {
    1: ctypes.c_uint8,
    2: ctypes.c_uint16,
    4: ctypes.c_uint32,
    8: ctypes.c_uint64,
}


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
        untouchable = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        with torch.inference_mode():  # A tensor that was made in this mode cannot be written outside it.
            for tensor in self._tensors:
                flat, address = _flat_view(tensor), tensor.untyped_storage().data_ptr()
                if flat is not None and address not in untouchable:
                    step = 1 + len(flat) // _MOST_POISONED_ELEMENTS
                    flat[offset % step :: step].view(INTEGER_OF_SIZE[min(8, tensor.element_size())]).neg_()
                    untouchable.add(address)  # Another view of this memory would negate it back.

    def has_nonzero_bits(self) -> bool:
        """Says whether any output has a bit set."""
        return any(bool(_bytes_of(tensor).any()) for tensor in self._tensors)


def poison_lightly(values: Sequence[Any], input_addresses: Collection[int], chance: random.Random) -> None:
    """Makes a few random elements of each CPU output wrong, so that the next call must write them again.

    It calls none of torch's ops, which would take long enough to cool the caches. It triples the bits of an element,
    so zeros stay, and it does not undo `Outputs.poison`. `input_addresses` are those of the inputs' storages.
    """
    for tensor in values:
        if (
            type(tensor) not in (Tensor, torch.nn.Parameter)
            or not tensor.is_cpu
            or tensor.layout != torch.strided
        ):
            continue
        axes = [axis for axis in zip(tensor.shape, Tensor.stride(tensor), strict=True) if axis[0] != 1]
        is_input = Tensor.untyped_storage(tensor).data_ptr() in input_addresses
        if is_input or not all(size and stride for size, stride in axes):
            continue
        start, element_bytes = Tensor.data_ptr(tensor), tensor.itemsize
        for _ in range(_LIGHTLY_POISONED_ELEMENTS):
            bits, offset = chance.getrandbits(60), 0
            for size, stride in axes:
                bits, index = divmod(bits, size)
                offset += index * stride
            _C_INTEGER_OF_SIZE[min(8, element_bytes)].from_address(start + offset * element_bytes).value *= 3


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
        digest = zlib.crc32(_copy_to_host(folded_rows(words.view(-1, WORDS_PER_ROW)).sum(0)), digest)
    return digest


def _copy_to_host(flat: Tensor) -> bytes:
    """This avoids numpy, which the Python environment of a pair's side may lack."""
    copy = flat.cpu()
    return ctypes.string_at(copy.data_ptr(), copy.nbytes)
