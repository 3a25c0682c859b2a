"""What is done to every sample's outputs: cheap enough to leave the caches warm."""

import ctypes
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.kernels.input_values import WORDS_PER_ROW

_MOST_SPOILT_ELEMENTS = 1 << 17
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Outputs:
    """Making one raises `Mismatch` for a tensor that could put its work off until it is read."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(map(_plain, values))
        self._tensors = [each for each in self.values if isinstance(each, Tensor)]

    def checksum(self) -> tuple[Any, ...]:
        """Equal for outputs of the same form and bits."""
        sums = ((each.shape, each.stride(), each.dtype, each.device, _digest(each)) for each in self._tensors)
        return len(self.values), *sums

    def spoil(self, inputs: Sequence[Tensor], offset: int) -> None:
        """Makes the values wrong, so that no later call passes by leaving this memory as it is.

        Doing it twice undoes it. Zeros stay, since a kernel may write those of its buffer only once.
        """
        theirs = {each.untyped_storage().data_ptr() for each in inputs}
        with torch.inference_mode():  # or a tensor that was made in it could not be written
            for each in self._tensors:
                flat = _memory(each)
                if flat is not None and each.untyped_storage().data_ptr() not in theirs:
                    step = 1 + len(flat) // _MOST_SPOILT_ELEMENTS
                    flat[offset % step :: step].view(_INTEGERS[min(8, each.element_size())]).neg_()
                    theirs.add(each.untyped_storage().data_ptr())

    def any(self) -> bool:
        return any(bool(_bytes(each).any()) for each in self._tensors)


def _plain(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    if type(value) not in (Tensor, torch.nn.Parameter):
        raise Mismatch(
            f"returned a {type(value).__name__}, which could compute when it is read, not a plain tensor"
        )
    plain = Tensor.detach(value)  # a new object, without methods that the kernel has set on its own
    if plain.is_neg() or plain.layout != torch.strided or plain.is_meta:
        raise Mismatch("returned a tensor whose memory does not hold its values")
    return plain


def _memory(tensor: Tensor) -> Tensor | None:
    """The elements in the order of their memory, unless that has gaps or overlaps."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.as_strided((tensor.numel(),), (1,)) if tensor.is_contiguous() else None


def _bytes(tensor: Tensor) -> Tensor:
    flat = _memory(tensor)
    if flat is None or flat.storage_offset() * flat.element_size() % 8:
        flat = tensor.clone(memory_format=torch.contiguous_format).as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8)


def _digest(tensor: Tensor) -> int:
    """Of the sums of the words down each column, which takes one pass at the speed of memory."""
    data = _bytes(tensor)
    whole = len(data) - len(data) % (8 * WORDS_PER_ROW)
    digest = zlib.crc32(_on_host(data[whole:]))
    if whole:
        # In 64 bits, an even number of wrong signs would cancel.
        words = data[:whole].view(torch.int32 if tensor.element_size() >= 8 else torch.int64)
        digest = zlib.crc32(_on_host(words.view(-1, WORDS_PER_ROW).sum(0)), digest)
    return digest


def _on_host(flat: Tensor) -> bytes:
    """Without numpy, which a side's own environment may lack."""
    copy = flat.cpu()
    return ctypes.string_at(copy.data_ptr(), copy.nbytes)
