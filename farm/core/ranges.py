"""Commands that differ in one size, and the sizes over which a winner was shown to hold."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

# This matches a whole number that is not part of a name or a decimal. An x may touch it, because some drivers
# write a shape as 2x3x4.
_NUMBER = re.compile(r"(?<![A-Za-wyz_.0-9])([1-9][0-9]{0,17})(?![A-Za-wyz_.0-9])")
_TERM = re.compile(r"\{([1-9][0-9]{0,17})?n(\^2)?([+-][0-9]{1,18})?\}")


class _Term(NamedTuple):
    """A _Term stands for the number `factor * n**power + offset`, where n is the size."""

    factor: int
    power: int
    offset: int

    def __str__(self) -> str:
        factor, offset = self.factor if self.factor > 1 else "", f"{self.offset:+}" if self.offset else ""
        square = "^2" if self.power == 2 else ""
        return f"{{{factor}n{square}{offset}}}"


@dataclass(frozen=True)
class Pattern:
    """A Pattern describes the commands that differ only in one size, n."""

    text: str
    """This is a command in which terms such as `{n}`, `{64n}`, `{n+1}` and `{n^2}` replace the numbers."""

    @functools.cached_property
    def _parts(self) -> tuple[list[str], list[_Term]]:
        split = _TERM.split(self.text)
        terms = zip(split[1::4], split[2::4], split[3::4], strict=True)
        return split[::4], [_Term(int(a or 1), 1 + bool(square), int(b or 0)) for a, square, b in terms]

    @property
    def is_proportional(self) -> bool:
        """Says whether no term adds a constant."""
        return not any(term.offset for term in self._parts[1])

    @property
    def has_size(self) -> bool:
        """Says whether the size itself, `{n}`, is one of the terms."""
        return _Term(1, 1, 0) in self._parts[1]

    def at(self, size: int) -> str:
        """Returns the command for this size."""
        (first, *texts), terms = self._parts
        numbers = (term.factor * size**term.power + term.offset for term in terms)
        return first + "".join(f"{number}{text}" for number, text in zip(numbers, texts, strict=True))

    def size_in(self, command: str) -> int | None:
        """Returns the size at which the pattern gives this command, or None if it never does."""
        found = self._matcher.fullmatch(command)
        size = int(found[1 + self._parts[1].index(_Term(1, 1, 0))]) if found else 0
        return size if found and self.at(size) == command else None

    @functools.cached_property
    def _matcher(self) -> re.Pattern[str]:
        return re.compile("([0-9]{1,18}+)".join(map(re.escape, self._parts[0])))


def skeleton(command: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Splits a command into the texts between its whole numbers, and those numbers."""
    split = _NUMBER.split(command)
    return tuple(split[::2]), tuple(map(int, split[1::2]))


def pattern_through(texts: tuple[str, ...], small: tuple[int, ...], large: tuple[int, ...]) -> Pattern | None:
    """Returns the pattern that gives two commands with the same skeleton, or None if there is none.

    The number that grows least is taken as the size.
    """
    growth = [(b - a, a) for a, b in zip(small, large, strict=True) if a != b]
    if not growth or min(growth)[0] < 0:
        return None
    step, low = min(growth)
    words: list[object] = []
    for a, b in zip(small, large, strict=True):
        if a == b:
            words.append(a)
        elif a % low**2 == 0 and a // low**2 * (low + step) ** 2 == b:
            words.append(_Term(a // low**2, 2, 0))
        elif (b - a) % step == 0:
            words.append(_Term(factor := (b - a) // step, 1, a - factor * low))
        else:
            return None
    return Pattern(texts[0] + "".join(f"{word}{text}" for word, text in zip(words, texts[1:], strict=True)))


@dataclass(frozen=True, kw_only=True)
class Range:
    """A Range gives the sizes of a pattern for which farm uses a winner."""

    pattern: str
    low: int
    high: int
    """Both ends are included."""
    checked: tuple[int, ...]
    """At these sizes the winner was right and beat the default. Both ends are among them."""
    gain_low: float
    saved_us: float
    """`gain_low` and `saved_us` are the lowest values at the checked sizes."""

    def __post_init__(self) -> None:
        if not (_pattern(self.pattern).has_size and 0 < self.low <= self.high and self.gain_low > 0):
            raise ValueError("a range needs a pattern with {n} in it, 0 < low <= high, and a gain")

    def holds(self, command: str) -> bool:
        """Says whether the command has this pattern and a size within the range."""
        return self.low <= (_pattern(self.pattern).size_in(command) or 0) <= self.high

    def covers(self, other: "Range") -> bool:
        """Says whether this range holds every size of the other."""
        return self.pattern == other.pattern and self.low <= other.low and other.high <= self.high

    def ends(self) -> tuple[str, str]:
        """Returns the commands for the smallest and the largest size."""
        return _pattern(self.pattern).at(self.low), _pattern(self.pattern).at(self.high)


_pattern = functools.lru_cache(maxsize=4096)(Pattern)
