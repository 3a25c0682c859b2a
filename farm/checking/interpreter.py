"""Watches the kernels that Triton's interpreter runs, and stops one that would take long there."""

import contextlib
import importlib.util
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from farm.kernels.triton.installed import is_interpreter_on

# A program takes some milliseconds. Counting work, and not time, gives the same cases on every machine.
_MOST_PROGRAMS, _MOST_LOADS = 140, 1200
_ONE_AT_A_TIME = threading.RLock()  # The hooks replace functions of Triton for the whole process.


class TooSlow(BaseException):
    """A launch has too much work for the interpreter. This is no `Exception`, so that nothing blames the kernel."""


@dataclass
class Launches:
    """Launches counts what the interpreter has run."""

    count: int = 0
    loads_of_latest: int = 0


@contextlib.contextmanager
def watching_interpreter(launches: Launches, *, limits_work: bool) -> Iterator[None]:
    """Raises `Mismatch` after a stray access. With `limits_work`, a long launch raises `TooSlow`."""
    if not is_interpreter_on() or not importlib.util.find_spec("triton"):
        yield
        return
    import numpy as np

    from farm.kernels.triton.interpreter_hooks import counting_work
    from farm.kernels.triton.stray_accesses import watching_accesses

    def count_launch(programs: int) -> None:
        launches.count, launches.loads_of_latest = launches.count + 1, 0
        if limits_work and programs > _MOST_PROGRAMS:
            raise TooSlow

    def count_load() -> None:
        launches.loads_of_latest += 1
        if limits_work and launches.loads_of_latest > _MOST_LOADS:
            raise TooSlow

    # On a GPU, an overflow on hard values or in a masked lane gives no warning either.
    with (
        _ONE_AT_A_TIME,
        watching_accesses(),
        counting_work(count_launch, count_load),
        np.errstate(all="ignore"),
    ):
        yield
