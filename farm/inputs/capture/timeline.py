"""The ops of a trace, packed into arrays, and nested one outermost op at a time."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy

from farm.core.errors import FarmError

MAX_DEPTH = 200


@dataclass(slots=True)
class Event:
    """An Event is one call of an op in a trace, with the calls that are nested in it."""

    name: str
    lists: tuple[Any, ...]
    """These are the dims, types, strides and concrete values of the arguments."""
    start: int
    end: int
    """`start` and `end` are in nanoseconds."""
    device_us: float = 0.0
    """This is the time of the kernels that the op launched itself, without those of its children."""
    children: list["Event"] = field(default_factory=list)


class Timeline:
    """A Timeline stores the op events of a trace.

    A trace has millions of events but few distinct calls, so each event is kept as a few numbers.
    """

    def __init__(self, path: Path) -> None:
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        """Each distinct call is here once, as its name and its argument lists."""
        self.device_us = array("d")
        self._path = path
        self._call_numbers: dict[str, int] = {}
        self._call, self._start, self._end = array("q"), array("q"), array("q")
        self._threads: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))

    def add(self, event: Event, thread: str) -> int:
        """Stores an event, and returns its index in `device_us`."""
        call, index = (event.name, event.lists), len(self._call)
        number = self._call_numbers.setdefault(repr(call), len(self.calls))
        if number == len(self.calls):
            self.calls.append(call)
        self._call.append(number)
        self._start.append(event.start)
        self._end.append(event.end)
        self.device_us.append(event.device_us)
        self._threads[thread].append(index)
        return index

    def roots(self) -> Iterator[Event]:
        """Yields the outermost events of all threads, in the order in which they began."""
        return heapq.merge(*map(self._nest, self._threads.values()), key=lambda event: event.start)

    def _in_order(self, thread: "array[int]") -> Iterator[Event]:
        indices = numpy.asarray(thread)
        order = numpy.lexsort((-numpy.asarray(self._end)[indices], numpy.asarray(self._start)[indices]))
        for at in indices[order]:
            yield Event(*self.calls[self._call[at]], self._start[at], self._end[at], self.device_us[at])

    def _nest(self, thread: "array[int]") -> Iterator[Event]:
        stack: list[Event] = []
        for event in self._in_order(thread):
            # End times are rounded, so the midpoint of an event decides which event contains it.
            while stack and event.start + event.end > 2 * stack[-1].end:
                closed = stack.pop()
                if not stack:
                    yield closed
            if stack:
                stack[-1].children.append(event)
            stack.append(event)
            if len(stack) > MAX_DEPTH:
                raise FarmError(f"{self._path} has ops nested more than {MAX_DEPTH} deep")
        yield from stack[:1]
