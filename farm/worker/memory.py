"""How much memory a case needs, and how much a machine has."""

import contextlib
from pathlib import Path

import psutil

from registry import Signature
from registry.catalog import op_named
from registry.tensors import ITEM_BYTES

GIB = 1 << 30

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SHARE_FOR_SLOTS = 0.8


def estimated_bytes(signature: Signature) -> int:
    """The peak of a full check, which a projection may fall back on: tensors, copies and float64 twins."""
    inputs = sum(spec.extent * ITEM_BYTES[spec.dtype] + 8 * spec.elements for spec in signature.inputs())
    outputs = sum(
        3 * spec.extent * ITEM_BYTES[spec.dtype] + 16 * spec.elements for spec in signature.outputs()
    )
    scratch = op_named(signature.op).scratch_bytes
    return inputs + outputs + (scratch(signature) if scratch else 0)


def machine_bytes() -> int:
    """The machine's memory, or its container's."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def slot_share(slots: int) -> int:
    return int(_SHARE_FOR_SLOTS * machine_bytes() / slots)


def gibibytes(size: float) -> str:
    return f"{size / GIB:,.1f} GiB"
