"""Runs a winner as it was timed: on PyTorch's own kernels, and at the precision that it asks for."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from farm.core.torch_internals import DisableAutocast, is_autocasting


class _Thread(threading.local):
    is_in_winner = False

    def __init__(self) -> None:
        """Runs once in each thread, at its first intercepted call."""
        _callers.add(threading.current_thread())


_callers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
thread = _Thread()


def is_only_caller() -> bool:
    return not any(each.is_alive() for each in list(_callers) if each is not threading.current_thread())


def call_unhooked(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    thread.is_in_winner = True
    try:
        if not is_autocasting():
            return function(*arguments)
        with DisableAutocast():
            return function(*arguments)
    finally:
        thread.is_in_winner = False
