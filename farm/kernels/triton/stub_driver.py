"""Provides a Triton driver for a GPU that is absent.

Triton compiles as for the real GPU, and launches nothing.
"""

import contextlib
import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from farm.kernels.input_values import torch_dtype
from farm.kernels.triton.unbacked import unbacked_tensor
from registry import Signature, Target, TensorSpec

# This is the most shared memory that one block may ask for, in KiB.
_SHARED_MEMORY = {
    "sm_70": 96,
    "sm_75": 64,
    "sm_80": 163,
    "sm_86": 99,
    "sm_87": 163,
    "sm_89": 99,
    "sm_90": 227,
    "sm_100": 227,
    "sm_103": 227,
    "sm_120": 99,
    "sm_121": 99,
    "gfx90a": 64,
    "gfx942": 64,
    "gfx950": 160,
    "gfx1100": 64,
    "gfx1201": 64,
}
_MOST_THREADS = 1024


class StubDriver:
    """A StubDriver implements the part of Triton's driver interface that compiling needs."""

    def __init__(self, target: Target) -> None:
        self._target, self.utils = target, self
        self.launches: list[str] = []
        """This lists the binary and the grid of each launch."""

    def get_current_target(self) -> GPUTarget:
        """Returns the target in Triton's form, with its warp size."""
        arch = self._target.arch
        if self._target.kind == "cuda":
            return GPUTarget("cuda", int(arch.removeprefix("sm_").rstrip("af")), 32)
        return GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)

    def get_current_device(self) -> object:
        """Returns the stub itself.

        A kernel keeps its binaries by device, so this stub's binaries never reach a real device or a later
        stub.
        """
        return self

    def get_current_stream(self, device: object) -> int:
        """Returns a placeholder, since nothing is launched."""
        return 0

    def get_device_properties(self, device: object) -> dict[str, int]:
        """Returns the limit on shared memory. An unknown architecture has no limit."""
        return {"max_shared_mem": _SHARED_MEMORY.get(self._target.arch, sys.maxsize) << 10}

    def load_binary(self, name: str, binary: bytes, shared: int, device: object) -> tuple[Any, ...]:
        """Returns the binary's digest in place of a loaded function."""
        # With no module, nothing is handed to the real driver to unload.
        return None, hashlib.sha256(binary).hexdigest(), 0, 0, _MOST_THREADS

    def launcher_cls(self, source: object, metadata: object) -> Callable[..., None]:
        """Returns a launcher that only records the launch."""
        return lambda x, y, z, stream, binary, *_: self.launches.append(f"{binary} {x} {y} {z}")


@contextlib.contextmanager
def use_stub_driver(target: Target) -> Iterator[StubDriver]:
    """Makes Triton compile for the target during the block, and yields the stub driver."""
    drivers = triton.runtime.driver
    before = drivers._active  # Reading `active` would look for a GPU.
    drivers.set_active(stub := StubDriver(target))
    try:
        yield stub
    finally:
        drivers.set_active(before)


class _AsIfOnGpu(torch.Tensor):
    is_cuda = True  # Many wrappers assert this.


def stand_in_inputs(case: Signature) -> list[torch.Tensor]:
    """Returns stand-ins for the inputs of the case."""
    return stand_ins(case.inputs())


def stand_ins(specs: Sequence[TensorSpec], claim_gpu: bool = True) -> list[torch.Tensor]:
    """Returns CPU tensors that use no memory. They hold zeros, in case the host reads them as indices."""
    tensors = [unbacked_tensor(spec.shape, spec.strides, torch_dtype(spec.dtype)) for spec in specs]
    return [tensor.as_subclass(_AsIfOnGpu) for tensor in tensors] if claim_gpu else tensors
