"""Turns a kernel's output into a tensor that the program can keep: one with PyTorch's strides and its own memory."""

from torch import Tensor

from farm.core.torch_internals import storage_address, storage_users
from registry.tensors import Shape


def handed_over(output: Tensor, strides: Shape) -> Tensor:
    """Returns the output with these strides. It is copied if anything else can reach its memory.

    The kernel may write to a buffer that it keeps on any later call, and the program may write to an output that is
    a view of an input. `output` must be a new view, and the caller must have dropped the tensor that the kernel
    returned. Any other user of the memory is then a stranger.
    """
    # Memory that PyTorch cannot resize belongs to another library, such as numpy, whose users cannot be counted.
    if storage_users(storage_address(output)) == 1 and output.untyped_storage().resizable():
        if (found := output.stride()) == strides:
            return output
        if all(size == 1 or a == b for size, a, b in zip(output.shape, found, strides, strict=True)):
            return output.as_strided(output.shape, strides).data
    return output.new_empty_strided(output.shape, strides).copy_(output)
