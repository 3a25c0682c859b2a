"""Runs a winner as it was timed: on PyTorch's own kernels, and at the precision that it asks for."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from farm.core.torch_internals import DisableAutocast, is_autocasting


class _Thread(threading.local):
    is_in_winner = False


thread = _Thread()


def call_unhooked(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Calls the function with autocast off, and without routing the ops that it calls to winners."""
    was_in_winner, thread.is_in_winner = thread.is_in_winner, True
    try:
        if not is_autocasting():
            return function(*arguments)
        with DisableAutocast():
            return function(*arguments)
    finally:
        thread.is_in_winner = was_in_winner
