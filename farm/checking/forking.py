"""Runs a function in a fork that shares this process's terminal, and notices if it crashes or hangs."""

import contextlib
import ctypes
import faulthandler
import math
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from farm.core import status
from farm.core.errors import FarmError
from farm.engine.worker.own_time import OwnImports, exempt_own_work
from farm.host.replies import Phase, without_limit
from farm.host.time_limit import TimeLimit
from farm.host.watching import describe_exit

Send = Callable[[Any], None]

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2
_FINISHED, _DEBUGGING = "finished", "debugging"


@dataclass(frozen=True)
class Death:
    """A Death has the status and the message for the work that a fork did not finish."""

    status: str
    message: str


def run_in_fork(work: Callable[[Send], None], receive: Send) -> Death | None:
    """Runs `work`, and passes what it sends to `receive`. A `Phase` among that sets the time limit.

    Under gdb it does not fork, since gdb would stay with the parent and miss the crash.
    """
    if _is_under_debugger(os.getpid()):
        work(receive)
        return None
    reader, writer = multiprocessing.Pipe(duplex=False)
    _flush()
    if not (child := os.fork()):
        reader.close()
        _run_child(work, writer)
    writer.close()
    with reader:
        return _Watch(child, reader).follow(receive)


class _Watch:
    """A _Watch reads one fork's messages until that ends."""

    def __init__(self, child: int, reader: Connection) -> None:
        self._child, self._reader = child, reader
        self._phase, self._limit = "starting", TimeLimit(math.inf)
        self._is_debugging = False
        self._exit_code: int | None = None

    def follow(self, receive: Send) -> Death | None:
        try:
            return self._read_all(receive)
        finally:
            if self._exit_code is None:
                os.kill(self._child, signal.SIGKILL)
                os.waitpid(self._child, 0)

    def _read_all(self, receive: Send) -> Death | None:
        while True:
            if self._reader.poll(_POLL_SECONDS):
                try:
                    message = self._reader.recv()
                except (EOFError, OSError):
                    self._reap(0)
                    return self._crash()
                if message == _FINISHED:
                    return None
                self._handle(message, receive)
            elif self._exit_code is not None:  # A process that the kernel has started may keep the pipe open.
                return self._crash()
            elif not self._reap(os.WNOHANG) and self._is_late():
                os.kill(self._child, signal.SIGUSR1)  # The fork then prints where it is.
                time.sleep(_POLL_SECONDS)
                return Death(status.TIMEOUT, f"timed out after {self._limit.seconds:g} s while {self._phase}")

    def _handle(self, message: Any, receive: Send) -> None:
        if isinstance(message, FarmError):
            raise message
        if message == _DEBUGGING:
            self._is_debugging = True
            return
        if isinstance(message, Phase):
            self._phase = message.name or self._phase
            self._limit.follow(message)
        receive(message)

    def _is_late(self) -> bool:
        self._is_debugging = self._is_debugging or _is_under_debugger(self._child)
        return not self._is_debugging and self._limit.seconds_left < 0

    def _reap(self, options: int) -> bool:
        if self._exit_code is None and (ended := os.waitpid(self._child, options))[0]:
            self._exit_code = os.waitstatus_to_exitcode(ended[1])
        return self._exit_code is not None

    def _crash(self) -> Death:
        cause = describe_exit(self._exit_code or 0)
        return Death(status.CRASH, f"the process {cause} while {without_limit(self._phase)}")


def _run_child(work: Callable[[Send], None], writer: Connection) -> NoReturn:
    def send(message: Any) -> None:
        _flush()  # What a kernel has printed comes before its row.
        writer.send(message)

    def notice_debugger(event: str, _: Any) -> None:
        if event == "pdb.Pdb":
            send(_DEBUGGING)

    code = 1
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2)
        sys.addaudithook(notice_debugger)
        exempt_own_work(send, math.inf)
        OwnImports()
        work(send)
        send(_FINISHED)
    except FarmError as error:
        send(FarmError(str(error)))
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _flush() -> None:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)


def _is_under_debugger(process: int) -> bool:
    try:
        tracer = re.findall(r"TracerPid:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]
        return bool(re.search("gdb|lldb", Path(f"/proc/{tracer}/comm").read_text()))
    except (OSError, IndexError):
        return False
