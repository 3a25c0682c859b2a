"""Commands that differ in one size, and the sizes over which a winner was shown to hold."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

# Not a part of a name or of a decimal. Some drivers write a shape as 2x3x4.
_NUMBER = re.compile(r"(?<![A-Za-wyz_.0-9])([1-9][0-9]{0,17})(?![A-Za-wyz_.0-9])")
_TERM = re.compile(r"\{([1-9][0-9]{0,17})?n(\^2)?([+-][0-9]{1,18})?\}")


class _Term(NamedTuple):
    factor: int
    power: int
    offset: int

    def __str__(self) -> str:
        factor, offset = self.factor if self.factor > 1 else "", f"{self.offset:+}" if self.offset else ""
        return f"{{{factor}n{'^2' * (self.power - 1)}{offset}}}"


@dataclass(frozen=True)
class Pattern:
    text: str
    """A command with terms such as `{n}`, `{64n}`, `{n+1}` and `{n^2}` for the numbers that follow its size."""

    @functools.cached_property
    def _parts(self) -> tuple[list[str], list[_Term]]:
        split = _TERM.split(self.text)
        terms = zip(split[1::4], split[2::4], split[3::4], strict=True)
        return split[::4], [_Term(int(a or 1), 1 + bool(square), int(b or 0)) for a, square, b in terms]

    @property
    def is_proportional(self) -> bool:
        return not any(term.offset for term in self._parts[1])

    @property
    def has_size(self) -> bool:
        return _Term(1, 1, 0) in self._parts[1]

    def at(self, size: int) -> str:
        (first, *texts), terms = self._parts
        numbers = (term.factor * size**term.power + term.offset for term in terms)
        return first + "".join(f"{number}{text}" for number, text in zip(numbers, texts, strict=True))

    def size_in(self, command: str) -> int | None:
        """None if the command is not of this pattern."""
        found = self._matcher.fullmatch(command)
        size = int(found[1 + self._parts[1].index(_Term(1, 1, 0))]) if found else 0
        return size if found and self.at(size) == command else None

    @functools.cached_property
    def _matcher(self) -> re.Pattern[str]:
        return re.compile("([0-9]{1,18}+)".join(map(re.escape, self._parts[0])))


def skeleton(command: str) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The text between a command's whole numbers, and those numbers."""
    split = _NUMBER.split(command)
    return tuple(split[::2]), tuple(map(int, split[1::2]))


def pattern_through(texts: tuple[str, ...], small: tuple[int, ...], large: tuple[int, ...]) -> Pattern | None:
    """For two commands of one skeleton. The size is the number that grows least."""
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
    pattern: str
    low: int
    high: int
    """Both ends are included."""
    checked: tuple[int, ...]
    """The sizes at which the winner was right and beat the default. Both ends are among them."""
    gain_low: float
    saved_us: float
    """The least of each at those sizes."""

    def __post_init__(self) -> None:
        if not (_pattern(self.pattern).has_size and 0 < self.low <= self.high and self.gain_low > 0):
            raise ValueError("a range needs a pattern with {n} in it, 0 < low <= high, and a gain")

    def holds(self, command: str) -> bool:
        return self.low <= (_pattern(self.pattern).size_in(command) or 0) <= self.high

    def ends(self) -> tuple[str, str]:
        return _pattern(self.pattern).at(self.low), _pattern(self.pattern).at(self.high)


_pattern = functools.lru_cache(maxsize=4096)(Pattern)
