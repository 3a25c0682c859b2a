"""Refuses an input with far too many cases within seconds. Parsing up to the limit would take minutes."""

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
"""The look-ahead starts at this share of the limit. Nearly all inputs end below it, and pay nothing."""
_MOST_LINES, _MOST_CHARACTERS = 4 * limits.MAX_CASES, 2**30
_DIRECTIONS = 4
"""One command gives at most this many cases."""


class Census:
    """A Census counts distinct lines exactly, and estimates their distinct cases from a sample of them."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._draw = random.Random(0).random
        self._lines = self._characters = 0
        self._samples: list[tuple[str, list[Line]]] = []

    def scan(self, name: str, lines: Iterator[Line]) -> Iterator[list[Line]]:
        """Counts and samples the lines, and yields them in batches. It stops when it has read enough."""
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
        """Returns a low estimate of the number of distinct cases.

        `keys_of` says how many of a file's lines give each key.
        """
        drawn = sum(len(sample) for _, sample in self._samples)
        if not drawn or len(known) + _DIRECTIONS * len(self._seen) <= limits.MAX_CASES:
            return len(known)
        keys = sum((keys_of(name, sample) for name, sample in self._samples), Counter[str]())
        counts = [count for key, count in keys.items() if key not in known]
        lines_per_sample = len(self._seen) / drawn
        # Two lines with the same case are rarely both sampled, so each such pair stands for many pairs.
        repeats = sum(count * (count - 1) // 2 for count in counts) * lines_per_sample**2
        return len(known) + max(round(sum(counts) * lines_per_sample - repeats), 0)


class LookAhead:
    """A LookAhead estimates the size of the whole input once many cases are known.

    It does so once, by reading the rest of the input and parsing only a sample.
    """

    def __init__(self, known: Collection[str], keys_of: Callable[[str, list[Line]], Counter[str]]) -> None:
        self._known, self._keys_of, self._is_done = known, keys_of, False

    def lines(self, lines: Iterator[Line], name: str, later_paths: Sequence[str]) -> Iterator[Line]:
        """Yields the same lines, or raises `FarmError` if they hold too many cases.

        Lines that are read ahead wait in a temporary file, because a pipe cannot be read twice.
        """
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
