"""A draw is one set of random values for a case's inputs. The input tensors hold one draw at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Mismatch
from farm.kernels.clocks import perf_counter
from farm.kernels.input_values import Inputs
from farm.measure.checker import Acceptance, Checker
from farm.measure.memory import Room, estimated_bytes
from farm.measure.outputs import Checksum, Outputs
from farm.measure.placement import WHOLE, place_reference, slowest_seconds
from registry import Signature

_MOST_ACCEPTED_CHECKSUMS = 64
_SHARED_AUDIT_DRAWS = 2
_MARGIN_ON_NEW_VALUES = 2.0  # A kernel's rounding errors vary by less than this from one draw to the next.
_ROOM_FOR_SNAPSHOTS = 4  # Snapshots are kept if the device has this many times the memory of one check.


@dataclass(eq=False)
class Draw:
    """A Draw is one set of input values, with what is known of its right outputs."""

    seed: int
    accepted: dict[Checksum, Acceptance] = field(default_factory=dict)
    """These are the checksums of the outputs that were compared with the reference and passed."""
    has_reference: bool = False
    """Once the reference has been computed, a kernel might find the right answer somewhere in memory."""
    was_loaded: bool = False
    snapshot: list[Tensor] | None = None
    """This is a copy of the values, which is faster to load than drawing them again."""
    checker: Checker | None = None
    is_new_each_run: bool = False
    """If this is true, the next run has other values, so a small miss on these must not decide the row."""


class Draws:
    """Draws owns a case's input tensors, and the sets of values that are loaded into them.

    `first` is for a kernel's first call. Samples use `main` and `second`, and the audit asks for further draws.
    """

    def __init__(
        self,
        signature: Signature,
        device: torch.device,
        seed: int,
        options: CheckOptions = DEFAULT_OPTIONS,
        *,
        room: Room | None = None,
        allow_time: Callable[[float], None] | None = None,
    ) -> None:
        """Raises `TooLarge` if the case cannot be checked in the room. Without a room, memory has no limit.

        Before a slow check, `allow_time` is told how many seconds it may take, and afterwards it is told 0.
        """
        self.options, self._allow_time = options, allow_time
        self.around_reference: Callable[[], AbstractContextManager[None]] = nullcontext
        """Expected values are computed, and outputs are compared with them, inside this context."""
        self.keeps_snapshots = room is None or _ROOM_FOR_SNAPSHOTS * estimated_bytes(signature) <= room.device
        """If this is false, memory is short, and only the current values and their reference are kept."""
        self.first, self.main, self.second = (
            Draw(seed ^ 1, was_loaded=True),
            Draw(seed),
            _unpredictable_draw(),
        )
        shared_count = _SHARED_AUDIT_DRAWS if self.keeps_snapshots else 0
        self._shared_audit_draws = [_unpredictable_draw() for _ in range(shared_count)]
        self.inputs = Inputs(signature, device, self.first.seed)
        self.placement = WHOLE
        if room and not self.keeps_snapshots:
            with self._extending_time_limit(is_slow=estimated_bytes(signature) > room.device):
                self.placement = place_reference(self.inputs, room)
        self.current = self.first
        """The inputs hold these values now."""
        self.are_renewed_for_a_kernel = False
        """This is true once a kernel has failed its audits, and gets new values for every call."""
        self.load_seconds = 0.0
        """The last change of values took this long."""

    def same(self) -> Draw:
        """Returns the sampling draw that is loaded now, or `main` if neither is."""
        return self.second if self.current is self.second else self.main

    def other(self) -> Draw:
        """Returns a sampling draw that is not loaded now."""
        return self.second if self.current is self.main else self.main

    def audit_draw(self, shared_index: int | None) -> Draw:
        """Returns values for the audit. Rivals that pass the same index may get the same ones; None gives new ones."""
        if shared_index is not None and shared_index < len(self._shared_audit_draws):
            return self._shared_audit_draws[shared_index]
        return _unpredictable_draw()

    def load_inputs(self, draw: Draw) -> None:
        """Puts the draw's values into the input tensors, whatever a kernel has done to those."""
        started = perf_counter()
        if draw is not self.current and not self.keeps_snapshots:
            self.current.checker = None  # The reference is freed first, since drawing needs memory too.
        if draw.snapshot:
            self.inputs.load(draw.snapshot)
        else:
            self.inputs.draw(draw.seed)
            if draw.was_loaded and self.keeps_snapshots:  # Most audit draws are loaded only once.
                draw.snapshot = self.inputs.snapshot()
        self.current, draw.was_loaded = draw, True
        self.load_seconds = perf_counter() - started

    def load_changed_inputs(self, update: Callable[..., None]) -> None:
        """Loads the main values, and lets a function update them. They last until other values are loaded."""
        self.load_inputs(self.main)
        if not self.keeps_snapshots:
            self.main.checker = None
        self.current = Draw(self.main.seed)
        self.inputs.change(update)

    def check_inputs(self, *, reads_zones: bool = True) -> None:
        """Raises `Mismatch` if an input no longer holds the current values, or the memory beside it was written.

        Reading the guard zones would cool the caches between samples, and they keep their evidence until later.
        """
        name = self.inputs.first_changed()
        if (name or reads_zones) and (message := self.inputs.describe_stray_write()):
            raise Mismatch(message)
        if name:
            raise Mismatch(f"input {name} was modified")

    def compare_with_reference(self, outputs: Outputs, checksum: Checksum) -> Acceptance:
        """Compares outputs for the current values with the reference, and remembers their checksum if they pass.

        The reference is computed only now, after the call, so the kernel cannot have found it in memory. The caller
        must have checked the inputs since that call.
        """
        draw = self.current
        options = replace(self.options, full=True) if draw is self.first else self.options
        if draw.is_new_each_run:
            options = replace(options, margin=_MARGIN_ON_NEW_VALUES)
        with self.around_reference(), self._extending_time_limit(is_slow=self.placement is not WHOLE):
            draw.checker = draw.checker or Checker(self.inputs, draw.seed, options, self.placement)
            draw.has_reference = True
            acceptance = draw.checker(outputs.values)
        if outputs.checksum() != checksum:
            raise Mismatch("unfinished work: the output changed after the call had returned")
        if len(draw.accepted) < _MOST_ACCEPTED_CHECKSUMS:
            draw.accepted[checksum] = acceptance
        return acceptance

    @contextmanager
    def _extending_time_limit(self, *, is_slow: bool) -> Iterator[None]:
        """The time that farm spends on slices or on the host must not count against the kernel's limit."""
        if is_slow and self._allow_time:
            self._allow_time(slowest_seconds(self.inputs.signature))
        yield
        if is_slow and self._allow_time:
            self._allow_time(0.0)


def _unpredictable_draw() -> Draw:
    return Draw(int.from_bytes(os.urandom(4)), is_new_each_run=True)
