"""Starts a child process, watches it, and says how it died."""

import contextlib
import math
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from farm.core import status
from farm.core.version import SOURCE_ROOT
from farm.host.memory import GIB, gibibytes
from farm.host.replies import Done, Phase, Reply, decode
from farm.host.tether import END_MARKED, new_mark

_WATCH_SECONDS = 0.05
_DESCENDANT_WATCH_SECONDS = 1.0  # Finding the descendants reads all of /proc, so it is done rarely.
_HOST_RESERVE_BYTES = GIB // 4
_TAIL_BYTES = 3000
_MOST_OUTPUT_BYTES = 64 << 20
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _ChildDied(Exception):
    """The child has ended, or it must be ended because it has passed a limit."""

    def __init__(self, row_status: str, cause: str, output: str, *, was_killed: bool = False) -> None:
        super().__init__(cause)
        self._status, self._output, self._was_killed = row_status, output, was_killed

    def reply(self, phase: str) -> Done:
        """Returns the reply that stands for the child's death."""
        return Done(
            [{"status": self._status, "message": f"{self} while {phase}\n{self._output}".rstrip()}],
            needs_fresh_process=True,
            retry_in_fresh_process=self._status != status.TIMEOUT,
            was_killed=self._was_killed,
        )


def _folder_with_farm(scratch: str, python: str | None) -> str:
    """Returns a folder from which a child imports farm, and which comes first on its import path.

    An installed farm lies beside other packages, which must not hide a side's own. So it is lent through links.
    """
    if not python and not any(SOURCE_ROOT.glob("*.dist-info")):
        return str(SOURCE_ROOT)
    os.mkdir(folder := f"{scratch}/lent")
    for package in (SOURCE_ROOT / "farm", SOURCE_ROOT / "registry", Path(psutil.__file__).parent):
        os.symlink(package, f"{folder}/{package.name}")
    return folder


class ChildProcess:
    """A ChildProcess is the parent's handle on a process that answers requests, and that may crash or hang."""

    def __init__(
        self,
        module: str,
        variables: Mapping[str, str],
        *,
        python: str | None = None,
        memory_limit: float = math.inf,
        folder: str | None = None,
        owns_folder: bool = False,
    ) -> None:
        """Runs a module, which must make a `Parent`. The child gets a scratch folder inside `folder`.

        If this process dies, the child removes its scratch folder, or all of `folder` if it `owns_folder`.
        """
        self._memory_limit = memory_limit
        self._mark = new_mark()
        self.scratch = tempfile.mkdtemp(prefix="farm-", dir=folder)
        owned = folder if folder and owns_folder else self.scratch
        inherited = [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry]
        path = os.pathsep.join([_folder_with_farm(self.scratch, python), *inherited])
        self._output = os.open(f"{self.scratch}/output", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        ours, theirs = socket.socketpair()
        with theirs:
            # -P keeps the working directory, where a user's own registry.py may lie, off the import path.
            command = [python or sys.executable, "-P", "-u", "-m", module]
            self._popen = subprocess.Popen(
                [*command, str(theirs.fileno()), self.scratch, owned, self._mark],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env={**variables, "PYTHONPATH": path, self._mark: "1"},
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._readable = select.poll()  # Connection.poll would set up a new poll for every message.
        self._readable.register(self._connection, select.POLLIN)
        self._process = psutil.Process(self._popen.pid)
        self._next_descendant_watch = 0.0
        self._has_spoken = False
        self.pid = self._popen.pid

    @property
    def alive(self) -> bool:
        """This says whether the child is still running."""
        return self._popen.poll() is None

    def watch(self, pid: int) -> None:
        """Makes `pid` and the memory limit refer to this descendant of the child from now on."""
        self.pid = pid
        with contextlib.suppress(psutil.Error):  # `ask` will say how it died.
            self._process = psutil.Process(pid)

    @property
    def has_descendants(self) -> bool:
        """This says whether the watched process has started others that are still running."""
        with contextlib.suppress(psutil.Error):
            return bool(self._process.children())
        return False

    def ask(
        self, request: Any, seconds: float, phase: str, on_phase: Callable[[Phase], None] = lambda phase: None
    ) -> Reply:
        """Sends a request and waits for the reply, while it watches the child's time and memory.

        `seconds` and `phase` hold until the child reports others. If the child dies or passes a limit, the reply is
        a `Done` with a row that says so, and the caller must then call `stop`.
        """
        self._send(request)
        deadline = time.monotonic() + seconds
        try:
            while isinstance(message := self._receive(deadline, seconds), Phase):
                phase = message.name
                if message.seconds is not None:
                    seconds, deadline = message.seconds, time.monotonic() + message.seconds
                on_phase(message)
        except _ChildDied as death:
            return death.reply(phase)
        return message

    def _send(self, request: Any) -> None:
        if (
            self._has_spoken
        ):  # What the child printed for earlier requests would not explain a failure of this one.
            os.ftruncate(self._output, 0)
        self._next_descendant_watch = time.monotonic() + _DESCENDANT_WATCH_SECONDS
        with contextlib.suppress(OSError):  # `_receive` will say how the child died.
            self._connection.send_bytes(pickle.dumps(request))

    def _receive(self, deadline: float, limit: float) -> Phase | Reply:
        while not self._readable.poll(1000 * _WATCH_SECONDS):
            if not self.alive:
                raise self._exited()
            if time.monotonic() > deadline:
                raise self._timed_out(limit)
            self._watch_resources()
        try:
            message = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._exited() from None
        self._has_spoken = True
        return decode(message)

    def pause(self) -> None:
        """Suspends the child with all its threads and processes, so that they take no time from a rival."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        """Lets a paused child run again."""
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)

    def stop(self) -> None:
        """Ends the child and everything that it started."""
        self._signal(signal.SIGKILL)
        with contextlib.suppress(
            subprocess.TimeoutExpired
        ):  # A process that is stuck in a driver cannot be ended.
            self._popen.wait(10)
        with contextlib.suppress(subprocess.TimeoutExpired, OSError):
            subprocess.run(["sh", "-c", END_MARKED, "sh", self._mark], check=False, timeout=5)
        if self._popen.stdin:
            self._popen.stdin.close()
        self._connection.close()
        os.close(self._output)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _watch_resources(self) -> None:
        if os.fstat(self._output).st_size > _MOST_OUTPUT_BYTES:
            os.ftruncate(self._output, 0)
        used = 0
        with contextlib.suppress(psutil.Error):
            used = self._process.memory_info().rss
            if time.monotonic() > self._next_descendant_watch:
                self._next_descendant_watch = time.monotonic() + _DESCENDANT_WATCH_SECONDS
                used += sum(child.memory_info().rss for child in self._process.children(recursive=True))
        if used > self._memory_limit:
            cause = f"used {gibibytes(used)}, over the slot's limit of {gibibytes(self._memory_limit)},"
            raise _ChildDied(status.OUT_OF_MEMORY, cause, self._tail())
        if used > GIB and psutil.virtual_memory().available < _HOST_RESERVE_BYTES:
            raise _ChildDied(
                status.OUT_OF_MEMORY, f"used {gibibytes(used)}, the last of the host's,", self._tail()
            )

    def _timed_out(self, limit: float) -> _ChildDied:
        self._popen.send_signal(signal.SIGUSR1)  # The child then prints where it is, even in native code.
        time.sleep(0.1)
        return _ChildDied(status.TIMEOUT, f"timed out after {limit:g} s", self._tail())

    def _exited(self) -> _ChildDied:
        try:
            code = self._popen.wait(5)
        except subprocess.TimeoutExpired:
            return _ChildDied(status.CRASH, "closed its connection to its parent", self._tail())
        if code >= 0:
            return _ChildDied(status.CRASH, f"exited with status {code}", self._tail())
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        cause = f"died of {name} ({signal.strsignal(-code)})"
        return _ChildDied(status.CRASH, cause, self._tail(), was_killed=-code in _SENT_FROM_OUTSIDE)

    def _tail(self) -> str:
        start = max(0, os.fstat(self._output).st_size - 4 * _TAIL_BYTES)
        lines = os.pread(self._output, 4 * _TAIL_BYTES, start).decode(errors="replace").splitlines()
        # faulthandler ends with a list of every extension module, which would crowd out the trace.
        kept = (line for line in lines if line and not line.startswith("Extension modules:"))
        return "\n".join(kept)[-_TAIL_BYTES:]
