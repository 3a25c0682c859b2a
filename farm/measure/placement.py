"""Decides where a case's reference is computed: whole on the device, in slices, or on the host.

A whole float64 reference takes several times the memory of the case. Slices are sound if each slice of the outputs
depends only on the same slice of some inputs, which the op declares or a trial shows. Otherwise, as for a batch norm,
a GPU's reference goes to the host. Either way, every element is compared against the same limits.
"""

from dataclasses import dataclass

import torch

from farm.kernels.input_values import Inputs
from farm.measure import memory
from farm.measure.comparison import are_alike
from farm.measure.memory import Room
from farm.measure.reference_parts import ReferencePart, even_ranges
from farm.measure.slicing import Slicing, possible_slicings
from registry import Signature, Unsupported
from registry.catalog import op_named
from registry.dtypes import UNIT_ROUNDOFF

HOST = torch.device("cpu")

_TRIAL_PRECISION = 1e-10
# A projection mixes at least four slices into one, and keeps that mix while the full reference runs.
_PROJECTION_SHARE = 1 / 4
# One judgement makes up to 15 references, if the output is suspect. A busy core is no slower than these rates.
_REFERENCES_PER_JUDGEMENT, _LEAST_BYTES_PER_S, _LEAST_FLOPS_PER_S = 15, 1e9, 2e9


@dataclass(frozen=True)
class Placement:
    """By default, the whole reference lies on the device beside the case."""

    slicing: Slicing | None = None
    slice_length: int = 0
    is_on_host: bool = False
    has_room_to_project: bool = True


WHOLE = Placement()


def slowest_seconds(signature: Signature) -> float:
    """Returns a bound on the time of one judgement in slices or on the host."""
    seconds = memory.least_reference_bytes(signature) / _LEAST_BYTES_PER_S
    return _REFERENCES_PER_JUDGEMENT * (seconds + signature.flops() / _LEAST_FLOPS_PER_S)


def place_reference(inputs: Inputs, room: Room) -> Placement:
    """Returns the quickest placement that fits the room, which includes the inputs. Raises `TooLarge`."""
    signature = inputs.signature
    if memory.estimated_bytes(signature) <= room.device:
        return WHOLE
    full, least = memory.reference_bytes(signature), memory.least_reference_bytes(signature)
    can_project = _PROJECTION_SHARE * full <= (room.device - memory.resident_bytes(signature)) / 2
    for slicing in possible_slicings(signature):
        length = memory.slice_length(signature, slicing, room)
        if length and (slicing.is_declared or _is_sound(inputs, slicing, length, room)):
            return Placement(slicing, length, has_room_to_project=can_project)
    # With the least room, a right kernel still passes, but a wrong one may run out of memory.
    fits_barely = memory.tensor_bytes(signature) + least <= room.device
    if memory.fits_host(signature, room, full if fits_barely else least):
        return Placement(is_on_host=True, has_room_to_project=can_project)
    if fits_barely:
        return WHOLE
    raise memory.too_large(signature, room)


def _is_sound(inputs: Inputs, slicing: Slicing, length: int, room: Room) -> bool:
    signature, place = inputs.signature, inputs.device
    has_indices = any(spec.dtype not in (*UNIT_ROUNDOFF, "bool") for spec in inputs.specs)
    if has_indices and room.host is not None:
        # An index beyond a slice raises on the host, but on a GPU it trips an assertion that ends the process.
        if memory.reference_bytes(signature, slicing, length) > room.host:
            return False
        place = HOST
    can_run_whole = op_named(signature.op).native is not None and (
        memory.tensor_bytes(signature) + memory.native_bytes(signature) <= room.device
    )
    try:
        return _survives_a_cut(inputs, place, slicing, length) and (
            not can_run_whole or _agrees_with_whole_run(inputs, slicing, length)
        )
    except Unsupported:
        raise
    except Exception:  # The reference refuses tensors of another size.
        return False


def _survives_a_cut(inputs: Inputs, place: torch.device, slicing: Slicing, length: int) -> bool:
    """Says whether one slice has the same answer as its two pieces. An odd cut also splits any groups of rows."""
    trial, cut = (
        ReferencePart(inputs, place, slicing, range(length)),
        (length // 2 - 1) | 1 if length > 2 else 1,
    )
    shapes = [tuple(output.shape) for output in trial.expected]
    if shapes != trial.output_shapes() or not all(output.any() for output in trial.expected):
        return False  # Zeros would agree with each other, whatever the rest of the output does.
    pieces = (ReferencePart(inputs, place, slicing, rows) for rows in (range(cut), range(cut, length)))
    return all(
        are_alike(wanted, found, _TRIAL_PRECISION)
        for piece in pieces
        for wanted, found in zip(piece.cut(trial.expected), piece.expected, strict=True)
    )


def _agrees_with_whole_run(inputs: Inputs, slicing: Slicing, length: int) -> bool:
    """A problem may treat its later rows differently, which only a run on all of them shows."""
    whole = ReferencePart(inputs, inputs.device).native()
    for rows in even_ranges(slicing.extent, length):
        sliced = ReferencePart(inputs, inputs.device, slicing, rows).native()
        wanted = [output.narrow(slicing.output_axis, rows.start, len(rows)) for output in whole]
        if not all(map(are_alike, wanted, sliced)):
            return False
    return True
