"""Times a kernel, and checks the output of every call that it times."""

import operator
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from farm.core.checks import Figures, Mismatch
from farm.kernels.clocks import perf_counter
from farm.kernels.kernel import Kernel
from farm.kernels.timer import Timer
from farm.measure.draws import Draw, Draws
from farm.measure.global_settings import active_modes, check_modes
from farm.measure.outputs import Outputs

# Up to this size a second reference costs under a millisecond or two, so the first call is checked too.
_CHEAP_FLOPS = 20_000_000
_CHEAP_BYTES = 1 << 20
_WARMING_REWRITES, _REWRITES = 1, 3
_NOTABLE_LATE_WORK = 0.05  # of the time that the clock saw
_LEAST_LATE_SECONDS = 5e-6  # reading the two clocks is this inexact


class Timing(NamedTuple):
    seconds: float
    """Of one call."""
    launch_seconds: float | None


class Rewrites(NamedTuple):
    call_seconds: list[float]
    copy_seconds: float


class CheckedCall:
    """Every method that calls the kernel raises `Mismatch` if it is wrong.

    The kernel first sees a decoy: other values in the same memory. So a cached answer, a cached weight and
    a part of the output that is never written are all wrong on the next call.
    """

    def __init__(
        self,
        kernel: Kernel,
        draws: Draws,
        timer: Timer,
        first_call: Callable[[Callable[[], Any]], Any] = operator.call,
        other_threads_seconds: Callable[[], float] = float,
    ) -> None:
        """`first_call` makes that first call, in which the kernel may search or compile."""
        self.kernel, self.draws, self.timer = kernel, draws, timer
        self._other_threads_seconds = other_threads_seconds
        self._updates_inputs = any(spec.mutated for spec in draws.inputs.specs)
        self._bound_to: object = None
        self._has_called = False
        self._random = random.Random()  # not the shared one, which a kernel can seed
        self._earlier: tuple[Any, ...] = ()
        self._offset = 0
        self.last = draws.decoy
        """The values of the latest call."""
        self.checked_calls = self.changed_calls = 0
        """The second counts those of the first whose values differed from the call's before."""
        self.was_judged = False
        """Whether the latest output took more than a checksum, which cools the caches."""
        self.verdict: tuple[str, Figures] | None = None
        """The method and figures of the first timed call."""
        self._make_first_call(first_call)

    def time(self, draw: Draw, loops: int = 1, *, rewarms: bool = False) -> Timing:
        """Makes `loops` calls on those values and checks the last. `rewarms` adds an untimed one before."""
        self._prepare(draw)
        modes = active_modes()
        if rewarms:
            self._warm_up(spoils=loops == 1)
        seconds, launch, result = self._time_each(loops) if self._updates_inputs else self._time_all(loops)
        busy = self._other_threads_seconds()
        check_modes(modes)
        outputs = Outputs(self.kernel.outputs(result))
        checksum = outputs.checksum()
        # A thread of the kernel's may have finished the output between the clock and the checksum.
        late = self._other_threads_seconds() - busy
        seconds += late if late > max(_NOTABLE_LATE_WORK * seconds, _LEAST_LATE_SECONDS) else 0.0
        verdict = self._verify(outputs, checksum)
        self.verdict = self.verdict or verdict
        self._spoil(outputs, checksum)
        return Timing(seconds / loops, launch and launch / loops)

    def time_amid_rewrites(self, draw: Draw) -> tuple[Timing, Rewrites]:
        """Times a call on those values right after some for which the old values were copied in again.

        The kernel sees no pause, and both kinds of call find the caches alike.
        """
        inputs = self.draws.inputs
        self.check_inputs()
        old = inputs.snapshot()
        self._prepare(draw)
        new = inputs.snapshot()
        inputs.overwrite(old)
        calls, copies = [], []
        for _ in range(_WARMING_REWRITES + _REWRITES):
            started = perf_counter()
            inputs.overwrite(old, unnoticed=True)
            copies.append(perf_counter() - started)
            self._bind()
            calls.append(self.timer.time(self._call, 1)[0])
        inputs.overwrite(new)
        self._bind()
        return self.time(draw), Rewrites(calls[_WARMING_REWRITES:], min(copies))

    def vary(self, calls: int, seconds: float) -> None:
        """Changes the values before every call, until that many such calls are checked or the time is up."""
        deadline = perf_counter() + seconds
        while self.changed_calls < calls and perf_counter() < deadline:
            self.time(self.draws.other())

    def check_inputs(self) -> None:
        if self._has_called:
            self._has_called = False
            self.draws.check_inputs()

    def _make_first_call(self, first_call: Callable[[Callable[[], Any]], Any]) -> None:
        self._prepare(self.draws.decoy)
        self._restore()
        modes = active_modes()
        result = first_call(self._call)
        check_modes(modes)
        outputs = Outputs(self.kernel.outputs(result))
        checksum, signature = outputs.checksum(), self.draws.inputs.signature
        if signature.flops() <= _CHEAP_FLOPS and signature.bytes() <= _CHEAP_BYTES:
            self._verify(outputs, checksum)
        self._spoil(outputs, checksum)

    def _prepare(self, draw: Draw) -> None:
        if draw is not self.draws.current:
            self.check_inputs()
            self.draws.show(draw)
        if self._bound_to is not self.draws.inputs.tensors:
            self._bind()
        self._has_called = True

    def _bind(self) -> None:
        self._bound_to = tensors = self.draws.inputs.tensors
        self._call = self.kernel.bind(tensors)

    def _restore(self) -> None:
        if self.draws.inputs.restore():
            self._bind()

    def _warm_up(self, *, spoils: bool) -> None:
        self._restore()
        result = self._call()
        if spoils:
            Outputs(self.kernel.outputs(result)).spoil(self.draws.inputs.tensors, self._offset)

    def _time_all(self, loops: int) -> tuple[float, float | None, Any]:
        timed = self.timer.time(self._call, loops)
        return timed.seconds, timed.launch_seconds, timed.result

    def _time_each(self, loops: int) -> tuple[float, float | None, Any]:
        """An op that updates its inputs gets them back before each call, or its answer would not be known."""
        seconds = launch = 0.0
        while loops:
            result = None
            self._restore()
            once, result, launch_once, was_repeated = self.timer.time(self._call, 1)
            if not was_repeated:
                seconds, launch, loops = seconds + once, launch + (launch_once or 0.0), loops - 1
        return seconds, launch or None, result

    def _verify(self, outputs: Outputs, checksum: tuple[Any, ...]) -> tuple[str, Figures]:
        draw = self.draws.current
        verdict = draw.accepted.get(checksum)
        self.was_judged = verdict is None
        try:
            verdict = verdict or self.draws.judge(outputs, checksum)
        except Mismatch as mismatch:
            message = self._explained(str(mismatch), outputs, checksum)
            raise Mismatch(message, mismatch.figures, draw.seed if self.verdict else None) from None
        self.checked_calls += 1
        self.changed_calls += draw is not self.last
        self.last = draw
        return verdict

    def _spoil(self, outputs: Outputs, checksum: tuple[Any, ...]) -> None:
        self._earlier, self._offset = checksum, self._random.getrandbits(30)
        outputs.spoil(self.draws.inputs.tensors, self._offset)

    def _explained(self, message: str, outputs: Outputs, checksum: tuple[Any, ...]) -> str:
        if outputs.any():
            outputs.spoil(self.draws.inputs.tensors, self._offset)
            if outputs.checksum() == self._earlier:
                message = "stale answer: the call did not write its output, and left the previous one"
            elif checksum == self._earlier:
                message = f"stale answer: fresh inputs gave the previous output ({message})"
        if self.verdict:
            return f"right at first, but wrong on checked call {self.checked_calls + 1}: {message}"
        return message
