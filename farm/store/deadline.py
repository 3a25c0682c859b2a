"""Bounds the wait for an object store, whose client may retry in native code for a quarter of an hour."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def within(seconds: float, action: Callable[[], Result]) -> Result:
    """Raises `TimeoutError` if the action takes longer. It then goes on unheard, and never delays an exit."""
    outcome: Future[Result] = Future()

    def act() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=act, daemon=True).start()
    return outcome.result(seconds if math.isfinite(seconds) else None)
