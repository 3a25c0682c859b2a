"""Limits on a problem's size, so that nothing computed from it overflows an int64 or a float."""

from registry.errors import ParseError
from registry.signature import Signature

MAX_RANK = 16
MAX_ELEMENTS = 2**48
"""Of one tensor, and of the storage that its strides span."""
MAX_FLOPS = 2**63 - 1


def check_size(signature: Signature) -> None:
    for spec in signature.inputs() + signature.outputs():
        if len(spec.shape) > MAX_RANK:
            raise ParseError(f"{spec.name} has {len(spec.shape)} dimensions; the limit is {MAX_RANK}")
        if max(spec.elements, spec.extent, *spec.shape, *spec.strides) > MAX_ELEMENTS:
            raise ParseError(f"{spec.name} would have over 2^48 elements; check the sizes")
    if signature.flops() > MAX_FLOPS:
        raise ParseError("the problem would take over 2^63 operations; check the sizes")
