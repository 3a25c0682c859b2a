"""How much memory checking a case takes."""

from farm.host.memory import gibibytes
from farm.kernels.device import Device
from registry import Signature
from registry.catalog import op_named
from registry.dtypes import DTYPES


def estimated_bytes(signature: Signature) -> int:
    """The peak of a full check, which a projection may fall back on: tensors, copies and float64 twins."""
    inputs = sum(spec.extent * DTYPES[spec.dtype].bytes + 8 * spec.elements for spec in signature.inputs())
    outputs = sum(
        3 * spec.extent * DTYPES[spec.dtype].bytes + 16 * spec.elements for spec in signature.outputs()
    )
    scratch = op_named(signature.op).scratch_bytes
    return inputs + outputs + (scratch(signature) if scratch else 0)


class TooLarge(Exception):
    """The estimate says that the case cannot fit, so nothing was allocated."""


def refuse_if_too_large(signature: Signature, device: Device) -> None:
    """Raises `TooLarge` before anything is allocated, if the case cannot be checked on the device."""
    needed, available = estimated_bytes(signature), device.memory_bytes()
    if needed > available:
        raise TooLarge(
            f"needs about {gibibytes(needed)} with its float64 reference, but the slot has {gibibytes(available)}; "
            "try --max-batch, or on a CPU fewer --workers"
        )
