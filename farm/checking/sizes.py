"""Finds the numbers in a case's command that are sizes, and makes the same case at other sizes."""

import contextlib
import math
import re
import resource
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from registry import ParseError, Signature, parse_command
from registry.catalog import op_named

Sizes = tuple[int, ...]
"""This has a value for each size of a command, in the command's order."""

EDGES = (1, 2, 3, 7, 15, 17, 31, 33, 63, 65, 127, 129, 255, 257, 511, 513, 1023, 1025, 2047, 2049, 4095, 4097)
WIDTHS = (8193, 16_385, 32_768, 32_769, 65_536, 65_537, 131_073)
# The other sizes are cut to each of these in turn, until the kernel and the reference accept the case.
_CAPS_AT_AN_EDGE, _CAPS_AT_A_WIDTH = (math.inf, 64, 16, 2), (2, 16, 64, math.inf)
_MOST_ELEMENTS, _MOST_FLOPS = 1 << 21, 1 << 29
_MOST_BYTES_TO_PARSE = 2 << 30
_INT32_ELEMENTS = 2**31
_NUMBERS = re.compile(r"\d+([x,]\d+)*")


@dataclass(frozen=True)
class _Size:
    """A size is one number of a command. A word such as `8x128` has several."""

    word: int
    part: int
    value: int
    powers: tuple[float, ...]
    """The elements of each input and output grow with this power of the size."""
    is_outermost: bool
    """This says whether it is the first dimension of the largest input."""


class Resizer:
    """A Resizer makes a case at other sizes. A number is a size if the inputs grow with it."""

    def __init__(self, case: Signature) -> None:
        self._case, self._words = case, _words_with_defaults(case)
        numbers = [
            (word, part, int(number))
            for word, text in enumerate(self._words)
            if _NUMBERS.fullmatch(text)
            for part, number in enumerate(re.findall(r"\d+", text))
        ]
        self._sizes = [size for number in numbers if (size := self._probe(*number))]
        self.listed: Sizes = tuple(size.value for size in self._sizes)

    def around(self, position: int, value: int) -> list[Sizes]:
        """Returns the ways to give one size this value, with the best first. They differ in the other sizes."""
        ways = (
            tuple(value if at == position else int(min(size, cap)) for at, size in enumerate(self.listed))
            for cap in (_CAPS_AT_A_WIDTH if value in WIDTHS else _CAPS_AT_AN_EDGE)
        )
        return list(dict.fromkeys(ways))

    def small_case(self, sizes: Sizes) -> Signature | None:
        """Returns the case at these sizes, or None if the op refuses them or a check would take long."""
        if max(self._estimate_elements(sizes)) > _MOST_ELEMENTS:
            return None
        case = self._case_at(sizes)
        return case if case and case.flops() <= _MOST_FLOPS else None

    def huge_case(self) -> Signature | None:
        """Returns the case with so many rows that its largest input has just over 2^31 elements, if there is one."""
        elements = max(spec.elements for spec in self._case.inputs())
        for position, size in enumerate(self._sizes):
            if size.is_outermost and elements <= _INT32_ELEMENTS:
                rows = math.ceil(_INT32_ELEMENTS * size.value / elements) + 1
                return self._case_at(with_size(self.listed, position, rows))
        return None

    def _estimate_elements(self, sizes: Sizes) -> Iterator[float]:
        for index, elements in enumerate(_count_elements(self._case)):
            pairs = zip(self._sizes, sizes, strict=True)
            yield elements * math.prod((value / size.value) ** size.powers[index] for size, value in pairs)

    def _case_at(self, sizes: Sizes) -> Signature | None:
        pairs = zip(self._sizes, sizes, strict=True)
        return self._parse({(size.word, size.part): value for size, value in pairs})

    def _probe(self, word: int, part: int, value: int) -> _Size | None:
        """Changes one number, and returns it as a size if the inputs follow it."""
        inputs = self._case.inputs()
        for other in (value // 2, value * 4) if value > 4 else (value * 4, value * 2, value // 2):
            if not other or not (case := self._parse({(word, part): other})):
                continue
            pairs = zip(_count_elements(self._case), _count_elements(case), strict=True)
            powers = tuple(math.log(after / before, other / value) for before, after in pairs)
            if any(power > 0 for power in powers[: len(inputs)]):
                largest = max(range(len(inputs)), key=lambda at: inputs[at].elements)
                is_outermost = inputs[largest].shape[:1] != case.inputs()[largest].shape[:1]
                return _Size(word, part, value, powers, is_outermost)
        return None

    def _parse(self, changes: dict[tuple[int, int], int]) -> Signature | None:
        """Returns the case with these numbers, unless it is refused or differs in more than its sizes."""
        words = list(self._words)
        for (word, part), value in changes.items():
            pieces = re.split("([x,])", words[word])
            pieces[2 * part] = str(value)
            words[word] = "".join(pieces)
        try:
            with _limiting_memory():
                cases = parse_command(shlex.join(words))
        except (ParseError, MemoryError):
            return None
        return next((case for case in cases if _form_of(case) == _form_of(self._case)), None)


def with_size(sizes: Sizes, position: int, value: int) -> Sizes:
    """Returns the sizes with one of them replaced."""
    return (*sizes[:position], value, *sizes[position + 1 :])


def _words_with_defaults(case: Signature) -> list[str]:
    """A driver's command leaves out a size that is at its default. One of 1 is an unused dimension or a mode."""
    words, table = shlex.split(case.command()), op_named(case.op).flags
    for flag in table.flags if table and table.of_driver else ():
        is_stated = f"--{flag.name}" in words or f"-{flag.short}" in words
        if type(flag.default) is int and flag.default > 1 and not is_stated:
            words += [f"--{flag.name}", str(flag.default)]
    return words


def _count_elements(case: Signature) -> list[int]:
    return [max(spec.elements, 1) for spec in (*case.inputs(), *case.outputs())]


def _form_of(case: Signature) -> tuple[object, ...]:
    return case.op, case.direction, [spec.dtype for spec in case.inputs()], len(case.outputs())


@contextlib.contextmanager
def _limiting_memory() -> Iterator[None]:
    """A problem that cannot run on the meta device is parsed with real tensors, which must not fill the machine."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(
            resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MOST_BYTES_TO_PARSE, hard)
        )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
