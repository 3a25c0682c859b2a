"""Chooses the sizes that were not tuned, at which an implementation's configs are checked and timed too."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from farm.engine.case_jobs import call_seconds
from farm.inputs.workload import Case
from farm.tuning.tables.subjects import Subject
from registry import ParseError, Signature, flag_defaults, with_flags

_MOST_GAPS = 3
# A size that no config takes is rounded to a multiple of each of these in turn.
_ALIGNMENTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# A size beyond the largest one is left out if a call would take longer than this.
_LONGEST_CALL_SECONDS = 0.5


def untuned_cases(subject: Subject, declined: Collection[str] = ()) -> list[Case]:
    """Returns cases that are near the listed ones and beyond them, as far as any config takes them.

    Each changes one size of a listed case, except for one in which all sizes are tiny. Each dtype has its own,
    because a kernel has other code for each. A case whose key is in `declined` is replaced by a better aligned one.
    """
    by_dtype = defaultdict(list)
    for case in sorted(subject.cases, key=lambda case: (call_seconds(case.signature), case.key)):
        by_dtype[case.signature.dtype].append(case)
    listed, found = {case.key for case in subject.cases}, {}
    for cases in by_dtype.values():
        longest = max(_LONGEST_CALL_SECONDS, subject.call_seconds(cases[-1]))
        for signature in _variants(subject, [case.signature for case in cases], declined):
            case = Case.of(signature, 0, cases[0].file, cases[0].line)
            if case.key not in listed and subject.call_seconds(case) <= longest:
                found[case.key] = case
    return list(found.values())


def _variants(
    subject: Subject, listed: Sequence[Signature], declined: Collection[str]
) -> Iterator[Signature]:
    """`listed` has the cheapest case first."""
    tiny = listed[0]
    flags = [signature.flags() for signature in listed]
    for flag in [name for name in flags[0] if _is_size(listed[0], name)]:
        # For each value of the flag, this holds the cheapest case that has it.
        cheapest: dict[int, Signature] = {}
        for signature, own in zip(listed, flags, strict=True):
            if type(value := own.get(flag)) is int and value > 0:
                cheapest.setdefault(value, signature)
        if set(cheapest) == {1} == {flag_defaults(listed[0]).get(flag)}:
            continue  # The cases do not use this dimension, as a plain product has no batch.
        is_swept = len(cheapest) > 1 or len(listed) == 1
        for near, size in _wanted_sizes(sorted(cheapest), is_swept=is_swept):
            if variant := _nearest_taken(subject, cheapest[near], flag, size, declined):
                yield variant
                if size == 1:
                    tiny = _resized(tiny, flag, variant.flags()[flag]) or tiny
    if tiny.key not in declined and subject.some_configs(tiny):
        yield tiny


def _wanted_sizes(listed: Sequence[int], *, is_swept: bool) -> Iterator[tuple[int, int]]:
    """Yields pairs of a listed size and a new size near it. Tiles fit the odd sizes worst."""
    low, high = listed[0], listed[-1]
    yield low, 1
    yield high, (high + 1) | 1
    if not is_swept:
        return
    yield low, max(low // 2, 1)
    yield low, max(low - 2, 0) | 1
    yield high, 2 * high
    gaps = [(left, right) for left, right in itertools.pairwise(listed) if right - left > 1]
    for left, right in gaps[:: math.ceil(len(gaps) / _MOST_GAPS) or 1]:
        yield left, (left + right) // 2
        yield right, max((right - 2) | 1, left + 1)


def _nearest_taken(
    subject: Subject, listed: Signature, flag: str, size: int, declined: Collection[str]
) -> Signature | None:
    """Returns the case at this size, or at the least aligned size above it that the op and any config take."""
    for alignment in _ALIGNMENTS:
        # An odd multiple is not aligned to anything larger.
        aligned = size if alignment == 1 else (math.ceil(size / alignment) | 1) * alignment
        if aligned > 2 * max(size, listed.flags()[flag]):
            break
        if (
            (case := _resized(listed, flag, aligned))
            and case.key not in declined
            and subject.some_configs(case)
        ):
            return case
    return None


def _is_size(case: Signature, flag: str) -> bool:
    """A flag is a size if the inputs grow with it."""
    value = case.flags()[flag]
    if type(value) is not int or value < 1:
        return False
    for other in (value // 2, value * 2):
        if other and (changed := _resized(case, flag, other)):
            return (_elements(changed) - _elements(case)) * (other - value) > 0
    return False


def _elements(case: Signature) -> int:
    return sum(spec.elements for spec in case.inputs())


def _resized(case: Signature, flag: str, size: int) -> Signature | None:
    try:
        resized = with_flags(case, **{flag: size})
    except (ParseError, ValueError, MemoryError):
        return None
    is_alike = (resized.op, resized.direction, resized.dtype) == (case.op, case.direction, case.dtype)
    return resized if is_alike else None
