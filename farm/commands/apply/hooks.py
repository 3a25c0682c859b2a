"""When routers are in the dispatcher: from `with` on, except while an op's misses outweigh its hits.

The dispatcher's table has no lock. So it changes only in a program whose one thread makes all the calls, and only
on that thread.
"""

import ctypes
import threading
import time
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch

from farm.commands.apply.kernels import Around, hide_from_dynamo, kernels_for
from farm.commands.apply.pacing import INTERCEPTION_SECONDS, MISSES_PER_REVIEW, TOLERATED_SHARE, Pace
from farm.commands.apply.reentry_guard import is_only_caller
from farm.commands.apply.routing import Router
from farm.core import torch_internals
from farm.core.errors import FarmError

_in_use = threading.Lock()
_due: list["_Hook"] = []


class Hooks:
    def __init__(self, routers: Sequence[Router], around: Around | None = None) -> None:
        """With `around`, every hit goes through it, and no op is given a pause."""
        self._hooks = [_Hook(each, TOLERATED_SHARE / len(routers), around) for each in routers]

    def __enter__(self) -> Self:
        if not _in_use.acquire(blocking=False):
            raise FarmError("farm.apply is already in effect in this process; farm export merges databases")
        try:
            for hook in self._hooks:
                hook.open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for hook in self._hooks:
            hook.close()
        _in_use.release()


class _Hook:
    def __init__(self, router: Router, share: float, around: Around | None) -> None:
        self._router, self._around = router, around
        self._pace = Pace(share, router.saved_per_pass_us / 1e6)
        self._kernels: dict[str, Any] = {}
        self._library: torch.library.Library | None = None
        self._running: list[Any] = []
        self._timer: threading.Timer | None = None
        self._paused_until = 0.0
        self._reviewed_misses = 0

    def open(self) -> None:
        self._pace.begin()
        self._kernels = kernels_for(self._router, self._review, self._around)
        self._router.review_at = self._router.misses + MISSES_PER_REVIEW
        if (left := self._paused_until - time.monotonic()) > 0:
            self._resume_in(left)
        else:
            self.attach()

    def close(self) -> None:
        self._kernels = {}
        if self._timer:
            self._timer.cancel()
        self._detach()
        self._settle()

    def attach(self) -> None:
        if self._library or not self._kernels:
            return
        started, self._library = time.perf_counter(), torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings(action="ignore"):  # torch warns of replacing a kernel
            for key, kernel in self._kernels.items():
                self._library.impl(self._router.overload, kernel, key, with_keyset=key.startswith("Autograd"))
        self._switching_seconds = 2 * (time.perf_counter() - started)

    def _detach(self) -> None:
        library, self._library = self._library, None
        if library:
            torch_internals.destroy_library(library)

    def _settle(self) -> None:
        router = self._router
        misses, self._reviewed_misses = router.misses - self._reviewed_misses, router.misses
        saved_us, router.saved_us = router.saved_us, 0.0
        self._pace.add(saved_us / 1e6 - misses * INTERCEPTION_SECONDS)

    def _review(self) -> None:
        self._router.review_at = self._router.misses + MISSES_PER_REVIEW
        if self._around or not self._library or not is_only_caller():
            return
        self._settle()
        if self._pace.pause_seconds:
            # This runs inside one of the kernels, which detaching would free.
            self._running = [torch.library.get_kernel(self._router.overload, key) for key in self._kernels]
            self._detach()
            self._pace.add(-self._switching_seconds)
            self._paused_until = time.monotonic() + self._pace.pause_seconds
            self._resume_in(self._pace.pause_seconds)

    def _resume_in(self, seconds: float) -> None:
        """Python can interrupt only the main thread. On another, the op resumes with a later `with`."""
        if threading.current_thread() is threading.main_thread():
            self._timer = threading.Timer(seconds, self._ask_main_thread)
            self._timer.daemon = True
            self._timer.start()

    def _ask_main_thread(self) -> None:
        _due.append(self)
        ctypes.pythonapi.Py_AddPendingCall(_ATTACH_DUE, None)


def _attach_due(_: object) -> int:
    while _due:
        _due.pop().attach()
    return 0


hide_from_dynamo(_attach_due)
_ATTACH_DUE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_attach_due)
