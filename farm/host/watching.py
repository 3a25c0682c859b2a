"""Asks a process for replies while it watches the process's time and memory, and says how the process died."""

import contextlib
import os
import pickle
import select
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import psutil

from farm.core import status
from farm.host.last_output import last_output
from farm.host.memory import GIB, gibibytes
from farm.host.replies import Done, Phase, Reply, decode, without_limit
from farm.host.time_limit import TimeLimit

_WATCH_SECONDS = 0.05
_DESCENDANT_WATCH_SECONDS = 1.0  # Finding the descendants reads all of /proc, so it is done rarely.
_EXIT_SECONDS = 5.0
_STACK_SECONDS, _MOST_STACK_WAITS = 0.05, 40
_HOST_RESERVE_BYTES = GIB // 4
_MOST_OUTPUT_BYTES = 64 << 20
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Died(Exception):
    """The process has ended, or it must be ended because it has passed a limit."""

    def __init__(self, row_status: str, cause: str, *, was_killed: bool = False) -> None:
        super().__init__(cause)
        self._status, self._was_killed = row_status, was_killed

    def reply(self, phase: str, output: str) -> Done:
        """Returns the reply that stands for the death."""
        phase = phase if self._status == status.TIMEOUT else without_limit(phase)
        return Done(
            [{"status": self._status, "message": f"{self} while {phase}\n{output}".rstrip()}],
            needs_fresh_process=True,
            retry_in_fresh_process=self._status != status.TIMEOUT,
            was_killed=self._was_killed,
        )


class WatchedProcess(ABC):
    """A WatchedProcess is a handle on a process that answers requests, and that may crash or hang."""

    def __init__(self, pid: int, connection: int, output: int, memory_limit: float) -> None:
        """`connection` is the descriptor of a socket to the process, and `output` that of the file it prints to."""
        self.pid = pid
        self._output, self._memory_limit = output, memory_limit
        self._connection = Connection(connection)
        self._readable = select.poll()  # Connection.poll would set up a new poll for every message.
        self._readable.register(self._connection, select.POLLIN)
        self._process: psutil.Process | None = None
        with contextlib.suppress(psutil.Error):  # `ask` will say how it died.
            self._process = psutil.Process(pid)
        self._next_descendant_watch = 0.0
        self._has_spoken = False

    @abstractmethod
    def exit_code(self, seconds: float = 0.0) -> int | None:
        """Waits so long for the process to end. Returns its status, or minus its signal, or None if it still runs."""

    @property
    def alive(self) -> bool:
        """This says whether the process is still running."""
        return self.exit_code() is None

    def ask(
        self, request: Any, seconds: float, phase: str, on_phase: Callable[[Phase], None] = lambda phase: None
    ) -> Reply:
        """Sends a request and waits for the reply, as `wait` does."""
        self._send(request)
        return self.wait(seconds, phase, on_phase)

    def wait(
        self, seconds: float, phase: str, on_phase: Callable[[Phase], None] = lambda phase: None
    ) -> Reply:
        """Waits for the next reply, while it watches the process's time and memory.

        `seconds` and `phase` hold until the process reports others. If it dies or passes a limit, the reply is
        a `Done` with a row that says so, and the caller must then stop it.
        """
        limit = TimeLimit(seconds)
        self._next_descendant_watch = time.monotonic() + _DESCENDANT_WATCH_SECONDS
        try:
            while isinstance(message := self._receive(limit), Phase):
                phase = message.name or phase
                limit.follow(message)
                on_phase(message)
        except _Died as death:
            return death.reply(phase, last_output(self._output))
        return message

    def _send(self, request: Any) -> None:
        if self._has_spoken:  # What was printed for earlier requests would not explain a failure of this one.
            os.ftruncate(self._output, 0)
        with contextlib.suppress(OSError):  # `_receive` will say how the process died.
            self._connection.send_bytes(pickle.dumps(request))

    def _receive(self, limit: TimeLimit) -> Phase | Reply:
        while not self._readable.poll(1000 * _WATCH_SECONDS):
            if not self.alive:
                raise self._exited()
            if limit.seconds_left < 0:
                raise self._timed_out(limit.seconds)
            self._watch_resources()
        try:
            message = decode(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise self._exited() from None
        except ValueError:
            raise _Died(status.CRASH, "damaged its connection to its parent") from None
        self._has_spoken = True
        return message

    def _signal(self, number: int) -> None:
        with contextlib.suppress(psutil.Error):  # psutil notices if another process has got the id.
            if self._process:
                self._process.send_signal(number)

    def _watch_resources(self) -> None:
        if os.fstat(self._output).st_size > _MOST_OUTPUT_BYTES:
            os.ftruncate(self._output, 0)
        if self._process is None:
            return
        used = 0
        with contextlib.suppress(psutil.Error):
            used = self._process.memory_info().rss
            if time.monotonic() > self._next_descendant_watch:
                self._next_descendant_watch = time.monotonic() + _DESCENDANT_WATCH_SECONDS
                used += sum(child.memory_info().rss for child in self._process.children(recursive=True))
        if used > self._memory_limit:
            cause = f"used {gibibytes(used)}, over the slot's limit of {gibibytes(self._memory_limit)},"
            raise _Died(status.OUT_OF_MEMORY, cause)
        if used > GIB and psutil.virtual_memory().available < _HOST_RESERVE_BYTES:
            raise _Died(status.OUT_OF_MEMORY, f"used {gibibytes(used)}, the last of the host's,")

    def _timed_out(self, limit: float) -> _Died:
        printed = os.fstat(self._output).st_size
        self._signal(signal.SIGUSR1)  # The process then prints where it is, even in native code.
        for _ in range(_MOST_STACK_WAITS):  # On a busy machine, it may not get a core at once.
            time.sleep(_STACK_SECONDS)
            if os.fstat(self._output).st_size != printed:
                break
        time.sleep(_STACK_SECONDS)
        return _Died(status.TIMEOUT, f"timed out after {limit:g} s")

    def _exited(self) -> _Died:
        if (code := self.exit_code(_EXIT_SECONDS)) is None:
            return _Died(status.CRASH, "closed its connection to its parent")
        return _Died(status.CRASH, describe_exit(code), was_killed=-code in _SENT_FROM_OUTSIDE)


def describe_exit(code: int) -> str:
    """Says how a process ended. A negative code is the number of the signal that ended it."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"died of {name} ({signal.strsignal(-code)})"
