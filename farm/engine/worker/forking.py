"""Imports torch once, and forks one fresh worker after another. A fork costs a hundredth of a start."""

import contextlib
import faulthandler
import gc
import importlib
import mmap
import os
import random
import signal
import sys
import traceback
from typing import NoReturn

from farm.engine.messages import SlotSetup
from farm.host.child import Parent

# What a worker imported from these packages is preloaded for the next. No kernel's time depends on their state.
_SHARED_PACKAGES = ("torch", "farm", "registry", "sympy")


def main() -> None:
    parent = Parent()
    imported = parent.scratch / "imported"
    gc.disable()  # collecting takes a third of torch's import
    try:
        for name in ("torch", "farm.engine.worker.child", "farm.engine.worker.tasks.turns"):
            importlib.import_module(name)
    except ImportError as error:
        parent.receive()
        parent.send({"refused": f"{sys.executable}: {error}"})
        return
    while True:
        gc.freeze()
        setup, paths = parent.receive()
        if not (worker := os.fork()):
            _work(parent, setup, paths)
        signal.signal(signal.SIGUSR1, lambda number, _, to=worker: os.kill(to, number))  # type: ignore[misc]
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if not imported.exists():
            _die_likewise(code)
        # Some of torch's modules touch a GPU, after which a fork cannot use it.
        for name in imported.read_text().split() if setup.device == "cpu" else ():
            if name not in sys.modules:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
        imported.unlink()
        parent.send({"retired": True})


def _work(parent: Parent, setup: SlotSetup, paths: list[str]) -> NoReturn:
    from farm.engine.worker.child import serve

    try:
        faulthandler.unregister(signal.SIGUSR1)
        faulthandler.register(signal.SIGUSR1)  # asks where it hangs
        gc.enable()
        sys.path[:0] = paths
        # So that a library which a side loads for itself is not lucky, or unlucky, in every pair.
        _reserved = mmap.mmap(-1, mmap.PAGESIZE * random.SystemRandom().randrange(1, 1 << 14))
        _heap = bytes(random.SystemRandom().randrange(1, 1 << 16))
        serve(setup, parent)
        shared = [name for name in list(sys.modules) if name.partition(".")[0] in _SHARED_PACKAGES]
        (parent.scratch / "imported").write_text(" ".join(shared))
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _die_likewise(code: int) -> NoReturn:
    """The parent watches this process, and so learns how the worker ended."""
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to remove
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
