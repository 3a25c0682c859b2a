"""Finds a moment at which no other thread is inside PyTorch. Only then may its dispatcher, which has no lock, change.

A thread needs the GIL to begin a call. So it is enough to see that no call is under way, and to keep the GIL.
Threads that C++ code starts by itself, and that run no Python, cannot be seen.
"""

import contextlib
import dis
import functools
import itertools
import operator
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

import psutil

_WATCH_SECONDS = 0.02
_SECONDS_WITH_THE_GIL = 0.25
_WAITING_CALLS = frozenset(
    ("acquire", "sleep", "get", "poll", "select", "_accept", "recv", "recv_into", "read", "readline", "input")
)


@contextlib.contextmanager
def others_held_back(attempts: int) -> Iterator[bool]:
    """Yields whether all other threads are outside PyTorch. If so, they cannot enter it during a short block."""
    if not _other_frames():
        yield True
        return
    interval = sys.getswitchinterval()
    try:
        for _ in range(attempts):
            sys.setswitchinterval(interval)
            resting = _resting_threads()
            sys.setswitchinterval(_SECONDS_WITH_THE_GIL)
            if all(_is_outside(ident, frame, resting) for ident, frame in _other_frames().items()):
                yield True
                return
        yield False
    finally:
        sys.setswitchinterval(interval)


def _other_frames() -> dict[int, FrameType]:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return frames


def _resting_threads() -> dict[int, tuple[int, int | None]]:
    """Watches the other threads for a moment. Returns the system's id and the CPU time of those that slept."""
    frames = _other_frames()
    watched = {
        ident: (native_id, _cpu_nanoseconds(native_id))
        for ident, native_id in _native_ids().items()
        if ident in frames and not _is_waiting(frames[ident])
    }
    if watched:
        time.sleep(_WATCH_SECONDS)
    return {ident: seen for ident, seen in watched.items() if _is_asleep(seen[0])}


def _native_ids() -> dict[int, int]:
    """Returns the system's id of each thread that runs Python, also of one that `threading` did not start.

    Asking for the clock of a thread that has ended crashes. So the threads are listed and asked within one call of
    `dict`, during which no Python code runs and no thread can end.
    """
    idents, same = itertools.tee(itertools.chain.from_iterable(map(operator.call, [sys._current_frames])))
    clocks = dict(zip(idents, map(time.pthread_getcpuclockid, same), strict=True))
    return {ident: ~(clock >> 3) for ident, clock in clocks.items()}  # Linux keeps the id in these bits.


def _is_outside(ident: int, frame: FrameType, resting: dict[int, tuple[int, int | None]]) -> bool:
    """Says whether a thread is known to have no call of PyTorch under way. This does not release the GIL."""
    # A thread may also wait inside a call, as it does while a GPU's thread runs its backward pass.
    if any(_is_within_a_call(outer) for outer, _ in traceback.walk_stack(frame)):
        return False
    if _is_waiting(frame) or _is_between_calls(frame):
        return True
    if ident not in resting:
        return False
    native_id, nanoseconds = resting[ident]
    return nanoseconds is not None and _cpu_nanoseconds(native_id) == nanoseconds


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_within_a_call(frame: FrameType) -> bool:
    return _module_of(frame).startswith(("farm.apply_runtime.", "torch.autograd", "torch._ops"))


def _is_waiting(frame: FrameType) -> bool:
    """Says whether a thread's innermost frame is calling a native function that waits, such as `time.sleep`."""
    return _name_called_at(frame.f_code, frame.f_lasti) in _WAITING_CALLS


@functools.lru_cache(maxsize=256)
def _name_called_at(code: CodeType, offset: int) -> str | None:
    """Returns the last name of the function that this instruction calls, or None if it calls none by name."""
    done = [step for step in dis.get_instructions(code) if step.offset <= offset and step.positions]
    if not done or done[-1].opname not in ("PRECALL", "CALL", "CALL_KW"):
        return None
    call = done[-1].positions
    assert call
    # The expression that gives the function starts where the call does, and its arguments start later.
    for step in reversed(done):
        assert step.positions
        is_at_start = (step.positions.lineno, step.positions.col_offset) == (call.lineno, call.col_offset)
        # Since Python 3.13, a PUSH_NULL follows the function, and has its position.
        if is_at_start and step.positions != call and step.opname != "PUSH_NULL":
            return str(step.argval) if step.opname.startswith("LOAD_") else None
    return None


def _is_between_calls(frame: FrameType) -> bool:
    """Says whether Python took the GIL from the thread at the start of a function or at the end of a loop."""
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return instruction == "RESUME" or "JUMP_BACKWARD" in instruction


def _is_asleep(native_id: int) -> bool:
    try:
        return psutil.Process(native_id).status() == psutil.STATUS_SLEEPING
    except psutil.Error:
        return False


def _cpu_nanoseconds(native_id: int) -> int | None:
    """Returns a thread's CPU time. `time.pthread_getcpuclockid` gives the same clock, but crashes if it has ended."""
    try:
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        return None
