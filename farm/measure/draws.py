"""The sets of random values that a case's inputs hold in turn, and their right answers."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import DEFAULT_OPTIONS, CheckOptions, Figures, Mismatch
from farm.kernels.clocks import perf_counter
from farm.kernels.device import Device
from farm.kernels.input_values import Inputs
from farm.measure.checker import Checker
from farm.measure.memory import Room, estimated_bytes, room_on
from farm.measure.outputs import Outputs
from farm.measure.placement import WHOLE, place_reference, slowest_seconds
from registry import Signature

_MOST_ACCEPTED = 64
_SHARED_SPARES = 2
_ROOM_FOR_DRAWS = 4  # times the memory of one check


@dataclass(eq=False)
class Draw:
    seed: int
    accepted: dict[tuple[Any, ...], tuple[str, Figures]] = field(default_factory=dict)
    """By checksum, the outputs that were judged right."""
    was_judged: bool = False
    """From then on, its right answer may be somewhere in memory."""
    was_shown: bool = False
    snapshot: list[Tensor] | None = None
    checker: Checker | None = None


class Draws:
    """The entrants of a race share one. That saves references, and keeps the luck of memory placement out."""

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
        self._options, self._allow_time = options, allow_time
        self.is_roomy = room is None or _ROOM_FOR_DRAWS * estimated_bytes(signature) <= room.device
        """If this is false, only the values and the reference in use are kept."""
        self.decoy, self.main, self.second = Draw(seed ^ 1, was_shown=True), Draw(seed), _unforeseeable()
        """The decoy is for a kernel's first call. Samples use the other two."""
        self._spares = [_unforeseeable() for _ in range(_SHARED_SPARES * self.is_roomy)]
        self.inputs = Inputs(signature, device, self.decoy.seed)
        self.placement = WHOLE
        if room and not self.is_roomy:
            with self._taking_long(is_slow=estimated_bytes(signature) > room.device):
                self.placement = place_reference(self.inputs, room)
        self.current = self.decoy
        self.swap_seconds = 0.0
        """How long the last change of values took."""

    def usual(self) -> Draw:
        return self.second if self.current is self.second else self.main

    def other(self) -> Draw:
        return self.second if self.current is self.main else self.main

    def spare(self, index: int | None) -> Draw:
        """Rivals that ask for the same index may get the same values. None gives values of one's own."""
        return self._spares[index] if index is not None and index < len(self._spares) else _unforeseeable()

    def show(self, draw: Draw) -> None:
        """Puts its values into the inputs, whatever a kernel has done to them."""
        started = perf_counter()
        if draw is not self.current and not self.is_roomy:
            self.current.checker = None  # This comes first, since drawing needs memory too.
        if draw.snapshot:
            self.inputs.load(draw.snapshot)
        else:
            self.inputs.draw(draw.seed)
            if draw.was_shown and self.is_roomy:
                draw.snapshot = self.inputs.snapshot()
        self.current, draw.was_shown = draw, True
        self.swap_seconds = perf_counter() - started

    def check_inputs(self) -> None:
        if name := self.inputs.first_changed():
            raise Mismatch(f"input {name} was modified")

    def judge(self, outputs: Outputs, checksum: tuple[Any, ...]) -> tuple[str, Figures]:
        """For the current values. The reference is computed only now, so no kernel finds it before its call."""
        draw = self.current
        self.check_inputs()
        options = replace(self._options, full=True) if draw is self.decoy else self._options
        with self._taking_long(is_slow=self.placement is not WHOLE):
            draw.checker = draw.checker or Checker(self.inputs, draw.seed, options, self.placement)
            draw.was_judged = True
            found = draw.checker(outputs.values)
        if outputs.checksum() != checksum:
            raise Mismatch("unfinished work: the output changed after the call had returned")
        if len(draw.accepted) < _MOST_ACCEPTED:
            draw.accepted[checksum] = found
        return found

    @contextmanager
    def _taking_long(self, *, is_slow: bool) -> Iterator[None]:
        """The time that farm spends on slices or on the host must not count against the kernel's limit."""
        if is_slow and self._allow_time:
            self._allow_time(slowest_seconds(self.inputs.signature))
        yield
        if is_slow and self._allow_time:
            self._allow_time(0.0)


def draws_for(
    signature: Signature,
    seed: int,
    options: CheckOptions,
    device: Device,
    allow_time: Callable[[float], None] | None = None,
) -> Draws:
    """Makes the case's draws, which keep only as much as the device has memory for."""
    return Draws(signature, device.torch_device, seed, options, room=room_on(device), allow_time=allow_time)


def _unforeseeable() -> Draw:
    return Draw(int.from_bytes(os.urandom(4)))
