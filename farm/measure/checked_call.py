"""Times a kernel, and checks the output of every sample."""

import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from farm.core.checks import Mismatch
from farm.kernels.clocks import perf_counter
from farm.kernels.guard_zones import Poison
from farm.kernels.kernel import Kernel, as_tuple
from farm.kernels.timer import Timed, Timer
from farm.measure.allocations import GuardedAllocations
from farm.measure.checker import Acceptance
from farm.measure.draws import Draw, Draws
from farm.measure.global_settings import active_modes, check_modes
from farm.measure.memory import tensor_bytes
from farm.measure.outputs import Checksum, Outputs, poison_lightly

# Up to this size another reference costs only a millisecond or two, so the untimed first call is checked too.
_CHEAP_FLOPS = 20_000_000
_CHEAP_BYTES = 1 << 20
_CANNOT_RESIZE = "not resizable"
_UNCOUNTED_COPIES, _COUNTED_COPIES = 1, 3
# Other threads' work after the call is added to its time, if it exceeds both this share and these seconds.
_LEAST_LATE_SHARE = 0.05
_LEAST_LATE_SECONDS = 5e-6  # The two clocks cannot be read more exactly than this.

Result = TypeVar("Result")


class Timing(NamedTuple):
    """A Timing gives the time of one call."""

    seconds: float
    launch_seconds: float | None
    waited_seconds: float = 0.0
    """For this part of `seconds`, other processes held the core."""


class TimesAfterCopies(NamedTuple):
    """This gives the times of calls on old values that had just been copied in again, and that of the copy."""

    call_seconds: list[float]
    copy_seconds: float


class CheckedCall:
    """A CheckedCall is the only place where a kernel is called. Its methods raise `Mismatch` if it is wrong.

    Call `make_first_call` first. That call gets other values than all later ones, but in the same memory. So a
    kernel that caches its answer or its weights by address is wrong on the next call.
    """

    def __init__(
        self,
        kernel: Kernel,
        draws: Draws,
        timer: Timer,
        other_threads_seconds: Callable[[], float] = lambda: 0.0,
    ) -> None:
        """`other_threads_seconds` reads the CPU time that this process's other threads have used."""
        self.kernel, self.draws, self.timer = kernel, draws, timer
        self._other_threads_seconds = other_threads_seconds
        self._updates_inputs = any(spec.mutated for spec in draws.inputs.specs)
        self._bound_tensors: object = None
        self._inputs_need_check = False
        self._random = random.Random()  # A kernel could seed the shared generator, and so predict it.
        self._previous_checksum: Checksum = ()
        self._poison_offset = 0
        self.guards_allocations = False
        """If this is true, the tensors that the kernel allocates in `call_guarded` get guard zones too."""
        self.core_waits: Callable[[], float] | None = None
        """If this clock is set, a timing also says how long the call waited for its core."""
        self.last_draw = draws.first
        """The latest checked call had these values."""
        self.checked_calls = 0
        self.changed_calls = 0
        """This counts the checked calls whose inputs differed from the previous call's."""
        self.last_was_compared = False
        """This is true if the latest output was compared with the reference, which disturbs the caches."""
        self.acceptance: Acceptance | None = None
        """This says how the first timed call was accepted. The row reports it."""

    def make_first_call(self, make: Callable[[Callable[[], Any]], Any] = operator.call) -> None:
        """Makes an untimed call, in which the kernel may search or compile. `make` is given the call to make."""
        self._load(self.draws.first)
        outputs = self.call_guarded(make=make)
        checksum, signature = outputs.checksum(), self.draws.inputs.signature
        if signature.flops() <= _CHEAP_FLOPS and tensor_bytes(signature) <= _CHEAP_BYTES:
            self._verify(outputs, checksum)
        self._poison(outputs, checksum)

    def call_guarded(
        self, poison: Poison = Poison.FINITE, make: Callable[[Callable[[], Any]], Any] = operator.call
    ) -> Outputs:
        """Makes an untimed call on the values that the inputs hold, and checks what it did to memory.

        The caller must judge the outputs. `poison` is for the tensors that the kernel allocates.
        """
        self._load(self.draws.current)
        self._restore_updated_inputs()
        modes, allocations = active_modes(), GuardedAllocations(poison)
        try:
            result = make(partial(allocations.run, self._call) if self.guards_allocations else self._call)
        except RuntimeError as error:
            if not (self.guards_allocations and _CANNOT_RESIZE in str(error)):
                raise
            self.guards_allocations = (
                False  # The kernel grows a tensor, which it cannot do between guard zones.
            )
            return self.call_guarded(poison, make)
        check_modes(modes)
        outputs = Outputs(self.kernel.outputs(result))
        allocations.check(self.draws.inputs.signature.outputs(), outputs.values)
        self.check_inputs()
        return outputs

    def verify_and_poison(self, outputs: Outputs) -> None:
        """Judges the outputs of `call_guarded` like those of a sample."""
        checksum = outputs.checksum()
        self._verify(outputs, checksum)
        self._poison(outputs, checksum)

    def time(self, draw: Draw, loops: int = 1, *, warms_caches: bool = False, lead_in: int = 0) -> Timing:
        """Times `loops` calls on these values, and checks the output of the last one.

        With `warms_caches`, one untimed call comes first. With `lead_in`, that many do, and no pause follows them.
        """
        self._load(draw)
        modes = active_modes()
        if lead_in:
            self._lead_in(lead_in)
        elif warms_caches:
            self._call_untimed(poisons=loops == 1)
        timed, waited = self._time_calls(loops)
        threads_seconds = self._other_threads_seconds()
        check_modes(modes)
        outputs = Outputs(self.kernel.outputs(timed.result))
        checksum = outputs.checksum()
        # A thread of the kernel may have finished the output after the timer stopped, but before the checksum.
        late_seconds = self._other_threads_seconds() - threads_seconds
        is_late = late_seconds > max(_LEAST_LATE_SHARE * timed.seconds, _LEAST_LATE_SECONDS)
        seconds = timed.seconds + (late_seconds if is_late else 0.0)
        acceptance = self._verify(outputs, checksum)
        self.acceptance = self.acceptance or acceptance
        self._poison(outputs, checksum)
        return Timing(seconds / loops, timed.launch_seconds and timed.launch_seconds / loops, waited / loops)

    def time_after_input_copies(self, draw: Draw) -> tuple[Timing, TimesAfterCopies]:
        """Times a call on the draw's values, and also some calls on the old values for comparison.

        Copying values into the inputs disturbs the caches. So the old values are copied in again before each of
        their calls, and both kinds of call find the caches in the same state. The calls follow each other with no
        pause, so the kernel cannot tell which one has the new values. Only that one is checked.
        """
        inputs = self.draws.inputs
        self.check_inputs()
        old_values = inputs.snapshot()
        self._load(draw)
        new_values = inputs.snapshot()
        inputs.overwrite(old_values)
        call_seconds, copy_seconds = [], []
        for _ in range(_UNCOUNTED_COPIES + _COUNTED_COPIES):
            started = perf_counter()
            # Torch's version counters must not show this copy, or a kernel that remembers answers would forget them.
            inputs.overwrite(old_values, unnoticed=True)
            copy_seconds.append(perf_counter() - started)
            self._pass_on_values()
            if self.core_waits:
                self.core_waits()  # Reading this clock slows the next call by a few microseconds, as in `time`.
            call_seconds.append(self.timer.time(self._call, 1).seconds)
        inputs.overwrite(new_values)
        self._pass_on_values()
        return self.time(draw), TimesAfterCopies(call_seconds[_UNCOUNTED_COPIES:], min(copy_seconds))

    def read_outputs(self, draw: Draw, read: Callable[[tuple[Any, ...]], Result]) -> Result:
        """Makes an untimed call on these values, checks it, and returns what `read` makes of its outputs."""
        self._load(draw)
        self._restore_updated_inputs()
        outputs = Outputs(self.kernel.outputs(self._call()))
        checksum = outputs.checksum()
        self._verify(outputs, checksum)
        result = read(outputs.values)
        self._poison(outputs, checksum)
        return result

    def observe(self, watch: Callable[[Callable[[], Any]], Result]) -> Result:
        """Lets `watch` make calls that are neither timed nor checked, and returns its result."""
        self._load(self.draws.same())
        self._restore_updated_inputs()
        return watch(self._call)

    def check_inputs(self, *, reads_zones: bool = True) -> None:
        """Raises `Mismatch` if a call since the last such check has modified an input, or the memory beside one."""
        if self._inputs_need_check:
            self._inputs_need_check = False
            self.draws.check_inputs(reads_zones=reads_zones)

    def _load(self, draw: Draw) -> None:
        """Makes sure that the inputs hold the draw's values, and that the call is bound to them."""
        if draw is not self.draws.current:
            self.check_inputs(reads_zones=False)  # Loading other values would erase the evidence.
            self.draws.load_inputs(draw)
        if self._bound_tensors is not self.draws.inputs.tensors:
            self._bind()
        self._inputs_need_check = True

    def _bind(self) -> None:
        self._bound_tensors = tensors = self.draws.inputs.tensors
        self._call = self.kernel.bind(tensors)

    def _pass_on_values(self) -> None:
        """Lets a kernel with its own memory copy the inputs again.

        Any other keeps its arguments, since a new list or object would make it forget an answer that it remembers.
        """
        if self.kernel.has_own_memory:
            self._bind()

    def _restore_updated_inputs(self) -> None:
        if self._updates_inputs:
            self.draws.inputs.restore()
            self._pass_on_values()

    def _call_untimed(self, *, poisons: bool) -> None:
        """With `poisons`, the output is poisoned. Otherwise a single timed call could pass without writing it."""
        self._restore_updated_inputs()
        result = self._call()
        if poisons:
            Outputs(self.kernel.outputs(result)).poison(self.draws.inputs.tensors, self._poison_offset)

    def _lead_in(self, calls: int) -> None:
        """The last output is poisoned, or the timed call could pass without writing it."""
        input_addresses = {tensor.untyped_storage().data_ptr() for tensor in self.draws.inputs.tensors}
        for _ in range(calls):
            result = None  # This frees the previous output before the next one is allocated.
            self._restore_updated_inputs()
            result = self._call()
        outputs = as_tuple(result) if self.kernel.has_own_memory else self.kernel.outputs(result)
        poison_lightly(outputs, input_addresses, self._random)

    def _time_calls(self, loops: int) -> tuple[Timed, float]:
        """Also returns the seconds for which the calls certainly waited for their core."""
        started, waits = perf_counter(), self.core_waits
        before = waits() if waits else 0.0
        timed = self._time_one_by_one(loops) if self._updates_inputs else self.timer.time(self._call, loops)
        if not waits:
            return timed, 0.0
        waited = waits() - before
        untimed = perf_counter() - started - timed.seconds  # The wait may have fallen into this time.
        return timed, min(max(waited - max(untimed, 0.0), 0.0), timed.seconds)

    def _time_one_by_one(self, loops: int) -> Timed:
        """An op that updates its inputs gets them back before each call, or its right answer would be unknown."""
        seconds = launch_seconds = 0.0
        while loops:
            result = None  # This frees the previous output before the next one is allocated.
            self._restore_updated_inputs()
            once, result, launch_once, was_repeated = self.timer.time(self._call, 1)
            if not was_repeated:
                seconds, launch_seconds, loops = (
                    seconds + once,
                    launch_seconds + (launch_once or 0.0),
                    loops - 1,
                )
        return Timed(seconds, result, launch_seconds or None)

    def _verify(self, outputs: Outputs, checksum: Checksum) -> Acceptance:
        """Accepts the outputs if their checksum was accepted before for these values, and else compares them."""
        draw = self.draws.current
        acceptance = draw.accepted.get(checksum)
        self.last_was_compared = acceptance is None
        try:
            if acceptance is None:
                # The reference must be computed from the values that were drawn.
                self._inputs_need_check = False
                self.draws.check_inputs()
                acceptance = self.draws.compare_with_reference(outputs, checksum)
        except Mismatch as mismatch:
            message = self._explain(str(mismatch), outputs, checksum)
            failure = Mismatch(message, mismatch.figures, draw.seed if self.acceptance else None)
            failure.outputs = outputs.values
            raise failure from None
        self.checked_calls += 1
        if draw is not self.last_draw:
            self.changed_calls += 1
        self.last_draw = draw
        return acceptance

    def _poison(self, outputs: Outputs, checksum: Checksum) -> None:
        self._previous_checksum, self._poison_offset = checksum, self._random.getrandbits(30)
        outputs.poison(self.draws.inputs.tensors, self._poison_offset)

    def _explain(self, message: str, outputs: Outputs, checksum: Checksum) -> str:
        """Adds to a mismatch's message whether the output is stale, and whether earlier calls were right."""
        if outputs.has_nonzero_bits():
            # Poisoning twice restores the values. So an output that was never written becomes the previous one.
            outputs.poison(self.draws.inputs.tensors, self._poison_offset)
            if outputs.checksum() == self._previous_checksum:
                message = "stale answer: the call did not write its output, and left the previous one"
            elif checksum == self._previous_checksum:
                message = f"stale answer: fresh inputs gave the previous output ({message})"
            outputs.poison(self.draws.inputs.tensors, self._poison_offset)  # The caller may look at them.
        if self.acceptance:
            return f"right at first, but wrong on checked call {self.checked_calls + 1}: {message}"
        return message
