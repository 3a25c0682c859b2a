"""Finds 32-bit offsets that overflow in an interpreted Triton kernel, without the memory that this takes."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton

from farm.core.checks import Mismatch
from farm.core.torch_internals import disable_current_modes
from farm.kernels.triton.addresses import Access
from farm.kernels.triton.interpreter_hooks import (
    Observer,
    following_accesses,
    following_wraps,
    running_corners_only,
    source_line,
)
from farm.kernels.triton.steering import force_configs
from farm.kernels.triton.stub_driver import stand_ins
from farm.kernels.triton.unbacked import LARGE, SkippingLargeOps
from registry import TensorSpec

# These limits end a program that loops over the whole tensor, or that waits for a program which is not run.
_MOST_ACCESSES = 2000
_MOST_LAUNCHES = 32


class _Stop(BaseException):
    """This ends a launch or a call. It is no Exception, so that neither Triton nor a wrapper catches it."""


class _WrappedOffsets(Observer):
    def __init__(self) -> None:
        self.found: str | None = None
        self._launches = self._accesses = 0
        self._has_wrapped = False

    def launch(self, run: Callable[[], None]) -> None:
        self._launches, self._accesses, self._has_wrapped = self._launches + 1, 0, False
        with contextlib.suppress(_Stop), disable_current_modes():
            run()
        if self.found or self._launches >= _MOST_LAUNCHES:
            raise _Stop

    def note_wrap(self) -> None:
        self._has_wrapped = True

    def allow(self, access: Access) -> np.ndarray:
        self._accesses += 1
        argument, stray = access.argument, access.stray_lanes()
        if argument and self._has_wrapped and (offset := _wrapped_offset(access, stray)):
            self.found = (
                f"a 32-bit offset overflows: {source_line()} {access.verb} {argument.name} "
                f"(of shape {list(argument.shape)}) at {offset}. "
                "Cast the index with .to(tl.int64) before it is multiplied"
            )
        if self.found or self._accesses > _MOST_ACCESSES:
            raise _Stop
        if argument is None or argument.extent > LARGE:
            return np.zeros_like(stray)
        return access.active & ~stray


def check_offsets(
    call: Callable[..., Any], specs: Sequence[TensorSpec], device: torch.device | str = "cpu"
) -> None:
    """Raises Mismatch if `call`, on tensors of these specs, uses an address whose 32-bit offset has wrapped.

    It does nothing without the interpreter, and gives up quietly if the call fails. The tensors are on the CPU, and
    claim to be on `device`. Pass only a call that is known to launch Triton kernels: native code that writes
    through a tensor's pointer would use the whole memory.
    """
    if not triton.knobs.runtime.interpret:
        return
    offsets = _WrappedOffsets()
    with contextlib.suppress(Exception, _Stop), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        tensors = stand_ins(specs, claim_gpu=torch.device(device).type == "cuda")
        with (
            following_accesses(offsets),
            following_wraps(offsets),
            running_corners_only(),
            SkippingLargeOps(),
        ):
            force_configs(call, {})(*tensors)
    if offsets.found:
        raise Mismatch(offsets.found)


def _wrapped_offset(access: Access, stray: np.ndarray) -> str | None:
    assert access.argument
    index_of = access.argument.index_of
    if access.intended is not None and (wrong := access.active & (access.intended != access.addresses)).any():
        used, meant = index_of(access.addresses[wrong])[0], index_of(access.intended[wrong])[0]
        return f"offset {used:,} instead of {meant:,}"
    # A wrapped index that is divided into a row and a column has lost its exact value, but is still negative.
    if (before := stray & (index_of(access.addresses) < -LARGE)).any():
        return f"offset {index_of(access.addresses[before])[0]:,}"
    return None
