"""A child process's end of `ChildProcess`."""

import contextlib
import faulthandler
import json
import os
import pickle
import signal
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# Whatever a child starts inherits a variable that marks it, even if it leaves the child's session.
END_MARKED = (
    'for file in $(grep -lsF "$1=" /proc/[0-9]*/environ); do '
    'file=${file#/proc/}; kill -9 "${file%/environ}" 2>/dev/null; done'
)
# The parent holds the other end of our standard input, so `read` returns when it dies in any way.
# This process leads its own session, so `kill 0` ends it and its compilers, and nothing else.
_CLEANUP_SCRIPT = f'read _; rm -rf -- "$2"; {END_MARKED}; kill -9 0'


class Parent:
    """Making one sets this process up to end with its parent, and to say where it was if it crashes."""

    def __init__(self) -> None:
        if os.getsid(0) != os.getpid():
            raise SystemExit("this process must be started by farm")
        descriptor, scratch, owned, mark = sys.argv[1:]
        unmarked = {name: value for name, value in os.environ.items() if name != mark}
        subprocess.Popen(["sh", "-c", _CLEANUP_SCRIPT, "sh", mark, owned], env=unmarked)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.set_inheritable(int(descriptor), False)
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR1, all_threads=True)
        with contextlib.suppress(OSError):  # if the machine runs out of memory, the kernel should pick us
            Path("/proc/self/oom_score_adj").write_text("1000")
        self._connection = Connection(int(descriptor))
        self.scratch = Path(scratch)
        """A folder that is removed when this process ends, however it ends."""

    def send(self, message: dict[str, Any]) -> None:
        """As JSON: users' code runs here, so the parent never unpickles what comes from here."""
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self) -> Any:
        """One of farm's own records."""
        return pickle.loads(self._connection.recv_bytes())
