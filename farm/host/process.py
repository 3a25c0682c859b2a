"""A handle on a child process: starts it, watches it, and says how it died."""

import contextlib
import json
import math
import os
import pickle
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from farm.core import status
from farm.core.version import SOURCE_ROOT
from farm.host.child import END_MARKED
from farm.host.memory import GIB, gibibytes

_WATCH_SECONDS = 0.05
_DESCENDANT_WATCH_SECONDS = 1.0  # finding them reads all of /proc
_HOST_RESERVE_BYTES = GIB // 4
_TAIL_BYTES = 3000
_MOST_OUTPUT_BYTES = 64 << 20
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class ChildDied(Exception):
    def __init__(self, row_status: str, cause: str, output: str, *, from_outside: bool = False) -> None:
        super().__init__(cause)
        self.status = row_status
        self.output = output
        self.from_outside = from_outside
        """An operator or a dying node may have sent the signal, so the job may not be at fault."""

    def message(self, phase: str) -> str:
        return f"{self} while {phase}\n{self.output}".rstrip()


def _lent_packages(scratch: str) -> str:
    """A folder with only what another interpreter needs of ours. farm's own folder may hold our torch too."""
    os.mkdir(folder := f"{scratch}/lent")
    for package in (SOURCE_ROOT / "farm", SOURCE_ROOT / "registry", Path(psutil.__file__).parent):
        os.symlink(package, f"{folder}/{package.name}")
    return folder


class ChildProcess:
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
        """Runs a module that makes a `Parent`. Its scratch folder is in `folder`, and if it `owns_folder`, it
        removes all of that should this process die.
        """
        self._memory_limit = memory_limit
        self._mark = f"FARM_PROCESS_{secrets.token_hex(8)}"
        self.scratch = tempfile.mkdtemp(prefix="farm-", dir=folder)
        owned = folder if folder and owns_folder else self.scratch
        inherited = [each for each in variables.get("PYTHONPATH", "").split(os.pathsep) if each]
        path = os.pathsep.join([_lent_packages(self.scratch) if python else str(SOURCE_ROOT), *inherited])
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
        self._readable = select.poll()  # Connection.poll would set one up for every message
        self._readable.register(self._connection, select.POLLIN)
        self._process = psutil.Process(self._popen.pid)
        self._next_descendant_watch = 0.0
        self._has_spoken = False
        self.pid = self._popen.pid

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def watch(self, pid: int) -> None:
        """From now on, `pid` and the memory limit are those of this descendant."""
        self.pid = pid
        with contextlib.suppress(psutil.Error):  # `receive` will say how it died
            self._process = psutil.Process(pid)

    @property
    def has_descendants(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return bool(self._process.children())
        return False

    def send(self, message: Any) -> None:
        """Starts a piece of work. What the child printed before is discarded, once it has started well."""
        if self._has_spoken:
            os.ftruncate(self._output, 0)
        self._next_descendant_watch = time.monotonic() + _DESCENDANT_WATCH_SECONDS
        with contextlib.suppress(OSError):  # `receive` will say how it died
            self._connection.send_bytes(pickle.dumps(message))

    def receive(self, deadline: float, limit: float) -> dict[str, Any]:
        """The next message. Raises `ChildDied` if the child ends first, or must be ended."""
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
        return json.loads(message)

    def pause(self) -> None:
        """With all its threads and processes, so that none of them takes time from another."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)

    def stop(self) -> None:
        """Ends the child and everything that it started."""
        self._signal(signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver; nothing more can be done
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
                used += sum(each.memory_info().rss for each in self._process.children(recursive=True))
        if used > self._memory_limit:
            cause = f"used {gibibytes(used)}, over the slot's limit of {gibibytes(self._memory_limit)},"
            raise ChildDied(status.OUT_OF_MEMORY, cause, self._tail())
        if used > GIB and psutil.virtual_memory().available < _HOST_RESERVE_BYTES:
            raise ChildDied(
                status.OUT_OF_MEMORY, f"used {gibibytes(used)}, the last of the host's,", self._tail()
            )

    def _timed_out(self, limit: float) -> ChildDied:
        self._popen.send_signal(signal.SIGUSR1)  # makes it print where it is, even from native code
        time.sleep(0.1)
        return ChildDied(status.TIMEOUT, f"timed out after {limit:g} s", self._tail())

    def _exited(self) -> ChildDied:
        try:
            code = self._popen.wait(5)
        except subprocess.TimeoutExpired:
            return ChildDied(status.CRASH, "closed its connection to its parent", self._tail())
        if code >= 0:
            return ChildDied(status.CRASH, f"exited with status {code}", self._tail())
        name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
        cause = f"died of {name} ({signal.strsignal(-code)})"
        return ChildDied(status.CRASH, cause, self._tail(), from_outside=-code in _SENT_FROM_OUTSIDE)

    def _tail(self) -> str:
        start = max(0, os.fstat(self._output).st_size - 4 * _TAIL_BYTES)
        lines = os.pread(self._output, 4 * _TAIL_BYTES, start).decode(errors="replace").splitlines()
        # faulthandler ends with a list of every extension module, which would crowd out the trace.
        kept = (line for line in lines if line and not line.startswith("Extension modules:"))
        return "\n".join(kept)[-_TAIL_BYTES:]
