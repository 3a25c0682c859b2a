"""Runs a winner as it was timed: on PyTorch's own kernels, and at the precision that it asks for."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch


class _Thread(threading.local):
    is_shielded = False


thread = _Thread()
_is_autocasting = torch._C._is_any_autocast_enabled


def shielded(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    thread.is_shielded = True
    try:
        if not _is_autocasting():
            return function(*arguments)
        with torch._C._DisableAutocast():
            return function(*arguments)
    finally:
        thread.is_shielded = False
