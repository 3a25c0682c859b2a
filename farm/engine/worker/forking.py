"""The template process. It imports torch once, and then forks one fresh worker after another."""

import contextlib
import faulthandler
import gc
import importlib
import json
import mmap
import os
import random
import signal
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from farm.engine.worker.requests import Fork
from farm.engine.worker.side_imports import import_from
from farm.host.child import Parent
from farm.host.replies import Refused, Retired
from farm.host.side_tree import EARLY_TREE_VARIABLE, SideTree

# What a worker imported from these packages is preloaded for the next. No kernel's time depends on their state.
_SHARED_PACKAGES = ("torch", "farm", "registry", "sympy")


def main() -> None:
    """Forks a worker for each request, and waits for that worker to end."""
    parent = Parent()
    # A worker that retires in good order lists its modules in this file. Without the file, it has died.
    modules_file = parent.scratch / "imported"
    if early_tree := os.environ.get(EARLY_TREE_VARIABLE):
        import_from(tree := SideTree(**json.loads(early_tree)))
        # torch's compilers run in processes of their own, which must import the same packages.
        folders = [os.environ["PYTHONPATH"].partition(os.pathsep)[0], *tree.modules.values()]
        os.environ["PYTHONPATH"] = os.pathsep.join([*folders, os.environ["PYTHONPATH"]])
    gc.disable()  # Collecting would take a third of torch's import.
    try:
        import torch  # noqa: F401 - It comes first, so that a missing torch is what the error names.

        from farm.engine.worker import main_loop  # noqa: F401
    except ImportError as error:
        parent.receive()
        parent.send(Refused(f"{sys.executable}: {error}"))
        return
    while True:
        gc.freeze()
        request: Fork = parent.receive()
        if not (worker := os.fork()):
            _run_worker(parent, request, modules_file)
        signal.signal(signal.SIGUSR1, lambda number, _, to=worker: os.kill(to, number))  # type: ignore[misc]
        code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if not modules_file.exists():
            _exit_like_worker(code)
        if (
            request.setup.device == "cpu"
        ):  # Some of torch's modules touch a GPU, after which a fork cannot use it.
            _preload(modules_file.read_text().split())
        modules_file.unlink()
        parent.send(Retired())


def _run_worker(parent: Parent, request: Fork, modules_file: Path) -> NoReturn:
    from farm.engine.worker.main_loop import serve

    try:
        faulthandler.unregister(signal.SIGUSR1)
        faulthandler.register(signal.SIGUSR1)  # With this signal, the parent asks where the worker hangs.
        gc.enable()
        if request.setup.tree:
            import_from(request.setup.tree)
        # A fork inherits its parent's memory layout, which biases its times. These two allocations move the heap,
        # and the libraries that the worker will load, by a random distance.
        _reserved = mmap.mmap(-1, mmap.PAGESIZE * random.SystemRandom().randrange(1, 1 << 14))
        _heap = bytes(random.SystemRandom().randrange(1, 1 << 16))
        serve(request.setup, parent)
        shared = [name for name in list(sys.modules) if name.partition(".")[0] in _SHARED_PACKAGES]
        modules_file.write_text(" ".join(shared))
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 1)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _preload(modules: list[str]) -> None:
    for name in modules:
        if name not in sys.modules:
            with contextlib.suppress(Exception):
                importlib.import_module(name)


def _exit_like_worker(code: int) -> NoReturn:
    """The parent watches this process, and so learns how the worker ended."""
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to remove.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main()
