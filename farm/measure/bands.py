"""Finds the elements of an output that much larger ones would hide, such as the scores beside a mask's -1e9.

An error is relative to a typical element. So each band of smaller elements is judged again, by its own typical size.
"""

import math
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from farm.core.checks import Tolerance
from farm.measure.comparison import sum_of_squares

_MOST_SAMPLED = 1 << 18
_MOST_BANDS = 6
# Sizes are counted by octave: octave n holds those from 2 ** (n - 1) up to 2 ** n.
_VALLEY_OCTAVES = 3
_VALLEY_DEPTH, _FEWEST_IN_A_PEAK = 8, 32
# By chance, n elements lie g octaves under all others in one output of 2 ** (n * g).
_UNLIKELY_GAP = 12
_HIDING_FACTOR = 4
LEAST_HIDING = 2.0
"""An output of a smaller typical size is taken to hold only ordinary numbers."""
LARGE = 16.0
"""From this typical size on, an element of the ordinary size 1 could be hidden."""
# A right kernel may give 0 for what is this small beside both 1 and the typical element, as for exp(-30).
_NEGLIGIBLE = 2.0**-14


@dataclass(frozen=True)
class Band:
    """A Band is the elements of one output whose expected size is under a ceiling."""

    output: int
    typical: float | None
    """The RMS of the band's elements. It is None if the output must be exact."""
    ceiling: float = math.inf

    @property
    def is_whole(self) -> bool:
        """Whether the band is all of its output."""
        return self.ceiling == math.inf

    def limits(self, whole: Tolerance) -> Tolerance:
        """Returns the band's limits from its output's. It may have too few elements for their errors to average out."""
        return whole if self.is_whole else Tolerance(whole.worst, whole.worst)


class Sizes:
    """Sizes counts a sample of one output's expected elements by their order of magnitude."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._has_zeros = False

    def add(self, expected: Tensor) -> None:
        """Takes in one part of the output."""
        flat = expected.reshape(-1)
        step = 1 + len(flat) // _MOST_SAMPLED
        while math.gcd(step, len(flat)) > 1:  # Such a step would never visit some columns.
            step += 1
        sample = flat[::step].cpu().double()
        self._has_zeros |= bool((sample == 0).any())
        octaves = torch.frexp(sample[sample.isfinite() & (sample != 0)]).exponent
        if len(octaves):
            lowest = int(octaves.min())
            counts = torch.bincount(octaves - lowest).tolist()
            self._counts.update({lowest + at: count for at, count in enumerate(counts) if count})

    def hidden_bands(self, output: int, typical: float) -> list[Band]:
        """Returns the bands that the larger elements would hide, from the highest ceiling to the lowest."""
        bands: list[Band] = []
        counts, least = dict(self._counts), _NEGLIGIBLE * min(typical, 1.0)
        while typical > _HIDING_FACTOR * least and (top := _top_of_hidden(counts, typical)) is not None:
            counts = {octave: count for octave, count in counts.items() if octave <= top}
            # Elements of no common size may be what is left of differences between ordinary numbers.
            has_common_size = max(counts.values()) >= max(sum(counts.values()) / 8, _FEWEST_IN_A_PEAK / 4)
            typical = max(_rms(counts), least if has_common_size else min(typical, 1.0))
            bands.append(Band(output, typical, max(2.0**top, least)))
            if typical > _rms(counts):
                break
        if self._has_zeros and typical >= LARGE**2 and len(counts) <= 2:
            bands.append(
                Band(output, 1.0, 1.0)
            )  # Only zeros lie beside a fill value, as in an additive mask.
        return bands if len(bands) <= _MOST_BANDS else [*bands[: _MOST_BANDS - 1], bands[-1]]


def bands_of(expected: Tensor) -> list[Band]:
    """Returns the band that is all of one floating-point tensor, and then those that its large elements hide."""
    typical = math.sqrt(sum_of_squares(expected.double(), expected.dtype) / max(expected.numel(), 1))
    if typical <= LEAST_HIDING:
        return [Band(0, typical)]
    (sizes := Sizes()).add(expected)
    return [Band(0, typical), *sizes.hidden_bands(0, typical)]


def _top_of_hidden(counts: dict[int, int], typical: float) -> int | None:
    """Returns the highest octave of a group of elements that is far smaller than the typical one, or None."""
    octaves, total = sorted(counts, reverse=True), sum(counts.values())
    below = total
    for above, top in zip([None, *octaves], octaves, strict=False):
        below -= counts[above] if above is not None else 0
        if top > math.log2(typical / _HIDING_FACTOR) + 1:
            continue
        peak = sum(counts.get(top - step, 0) for step in range(_VALLEY_OCTAVES))
        valley = sum(counts.get(top + 1 + step, 0) for step in range(_VALLEY_OCTAVES))
        if peak >= _VALLEY_DEPTH * valley + _FEWEST_IN_A_PEAK:
            lower = {octave: count for octave, count in counts.items() if octave <= top}
            if _HIDING_FACTOR * _rms(lower) <= typical:
                return top
        elif typical >= LARGE and top <= math.log2(typical / LARGE):
            gap = (math.log2(typical) if above is None else above) - top - 1
            if (not valley and gap * below >= _UNLIKELY_GAP) or (top >= 0 and 2 * below >= total):
                return top
    return None


def _rms(counts: dict[int, int]) -> float:
    top = max(counts)
    squares = sum(count * 4.0 ** (octave - top) for octave, count in counts.items())
    return math.ldexp(math.sqrt(squares / sum(counts.values()) / 2), top)
