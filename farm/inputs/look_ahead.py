"""Refuses far too many cases in seconds, where parsing up to the limit would take minutes."""

import contextlib
import itertools
import marshal
import os
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from farm.core.errors import FarmError
from farm.core.manifest import InputFile
from farm.inputs import limits
from farm.inputs.files import display_name, open_text
from farm.inputs.lines import Line, logical_lines

_BATCH = 1_000
_SAMPLED = 1 / 64
_STARTS_AT = 1 / 50
"""The share of the limit that must be reached first. Nearly all inputs end below it, and pay nothing."""
_MOST_LINES, _MOST_CHARACTERS = 4 * limits.MAX_CASES, 2**30
_DIRECTIONS = 4
"""The most cases that one command gives."""


class Census:
    """Counts distinct lines exactly, and estimates their distinct cases from a sample of them."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._draw = random.Random(0).random
        self._lines = self._characters = 0
        self._samples: list[tuple[str, list[Line]]] = []

    def scan(self, name: str, lines: Iterator[Line]) -> Iterator[list[Line]]:
        """Passes the lines on, until it has seen enough."""
        seen, sample = self._seen, list[Line]()
        self._samples.append((name, sample))
        while self._lines < _MOST_LINES and self._characters < _MOST_CHARACTERS:
            if not (batch := list(itertools.islice(lines, _BATCH))):
                return
            self._lines += len(batch)
            for line in batch:
                self._characters += len(line[1])
                if (digest := hash(line[1])) not in seen:
                    seen.add(digest)
                    if self._draw() < _SAMPLED:
                        sample.append(line)
            yield batch

    def cases(self, known: Collection[str], keys_of: Callable[[str, list[Line]], Counter[str]]) -> int:
        """An estimate that errs low. `keys_of` says how many of a file's lines give each key."""
        drawn = sum(len(sample) for _, sample in self._samples)
        if not drawn or len(known) + _DIRECTIONS * len(self._seen) <= limits.MAX_CASES:
            return len(known)
        keys = sum((keys_of(name, sample) for name, sample in self._samples), Counter[str]())
        counts = [count for key, count in keys.items() if key not in known]
        lines_each = len(self._seen) / drawn
        # Two lines with one case are both drawn only rarely, so each such pair stands for many.
        repeats = sum(count * (count - 1) // 2 for count in counts) * lines_each**2
        return len(known) + max(round(sum(counts) * lines_each - repeats), 0)


class LookAhead:
    """Once many cases are known, reads the rest of the input without parsing it. That happens once."""

    def __init__(self, known: Collection[str], keys_of: Callable[[str, list[Line]], Counter[str]]) -> None:
        self._known, self._keys_of, self._is_done = known, keys_of, False

    def lines(self, lines: Iterator[Line], name: str, later_paths: Sequence[str]) -> Iterator[Line]:
        """The same lines. They wait in a temporary file meanwhile, since a pipe cannot be read twice."""
        start = max(limits.MAX_CASES * _STARTS_AT, _BATCH)
        for line in () if self._is_done else lines:
            yield line
            if len(self._known) > start:
                self._is_done = True
                yield from self._checked(lines, name, later_paths)
                break
        yield from lines

    def _checked(self, lines: Iterator[Line], name: str, later_paths: Sequence[str]) -> Iterable[Line]:
        census = Census()
        with tempfile.TemporaryFile() as waiting:
            sizes = [waiting.write(marshal.dumps(batch)) for batch in census.scan(name, lines)]
            for path in filter(os.path.isfile, later_paths):
                file = InputFile(display_name(path))
                with contextlib.suppress(FarmError), open_text(path) as stream:
                    for _ in census.scan(file.path, logical_lines(stream, file)):
                        pass
            if (cases := census.cases(self._known, self._keys_of)) > limits.MAX_CASES:
                raise FarmError(
                    f"{name}: over {limits.MAX_CASES:,} distinct cases "
                    f"(about {cases:,}, going by a sample); split the input"
                )
            waiting.seek(0)
            for size in sizes:
                yield from marshal.loads(waiting.read(size))
