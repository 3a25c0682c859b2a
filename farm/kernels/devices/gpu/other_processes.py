"""Notices processes on a GPU that do not belong to its slot.

In a container, the driver names processes by the host's ids, which a process cannot look up. So each of the slot's
processes notes which id appears as it opens the GPU, and writes that id to a folder that the others read.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from farm.kernels.clocks import perf_counter

_LEAST_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_PER_SECOND_OF_LOOKING = 100


class OtherProcesses:
    """This watcher counts the other processes on one GPU, at a pace that costs the sampling at most 1%."""

    def __init__(self, list_ids: Callable[[], set[int] | None], slot_folder: Path | None) -> None:
        self._list_ids = list_ids
        self._folder = slot_folder / "gpu-processes" if slot_folder else None
        self._own_ids: set[int] = set()
        self._most: int | None = None
        self._next_look = 0.0

    @contextlib.contextmanager
    def joining(self) -> Iterator[None]:
        """Records this process as one of the slot's. It must first use the GPU within the block."""
        before = self._list_ids() or set()
        yield
        after = self._list_ids() or set()
        appeared = after - before
        self._own_ids = {os.getpid()} & (appeared or after) or appeared
        if self._folder and self._own_ids:
            self._folder.mkdir(exist_ok=True)
            for file, _, ids in self._records():
                if not ids & after:  # That process has ended, and another may be given its id.
                    file.unlink(missing_ok=True)
            (self._folder / "-".join(map(str, [os.getpid(), *self._own_ids]))).touch()

    def count(self) -> int | None:
        """Returns the number of other processes now.

        It returns None if the driver's list lacks this process, because such a list is unreliable.
        """
        listed = self._list_ids()
        if not listed or not listed & self._own_ids:
            return None
        # If several ids appeared at once, only one of them is the slot's, and only while its process lives.
        siblings = sum(
            bool(ids & listed) and (len(ids) == 1 or psutil.pid_exists(local_id))
            for _, local_id, ids in self._records()
            if local_id != os.getpid()
        )
        return max(len(listed) - 1 - siblings, 0)

    def look_if_due(self) -> None:
        """Counts them unless that was done a moment ago. It is cheap enough to follow every sample."""
        if perf_counter() >= self._next_look:
            self._look()

    def most_seen(self) -> int | None:
        """Looks once more, and returns the highest count since `forget`."""
        self._look()
        return self._most

    def forget(self) -> None:
        """Starts the watch over a new case."""
        self._most, self._next_look = None, 0.0

    def _look(self) -> None:
        started = perf_counter()
        if (count := self.count()) is not None:
            self._most = max(self._most or 0, count)
        now = perf_counter()
        pause = _SECONDS_PER_SECOND_OF_LOOKING * (now - started)
        self._next_look = now + max(_LEAST_SECONDS_BETWEEN_LOOKS, pause)

    def _records(self) -> Iterator[tuple[Path, int, set[int]]]:
        """Yields the file, the local id and the possible host ids of each process that has joined."""
        for file in list(self._folder.glob("*")) if self._folder else ():
            local_id, *ids = map(int, file.name.split("-"))
            yield file, local_id, set(ids)
