"""Packs timing samples into two bytes each, and thins them in a large run."""

import numpy as np
import pyarrow.compute as pc

from farm.report.entries import Entries

STEPS_PER_DOUBLING = 2048
"""A sample is stored as its ratio to the row's median, which this keeps to 0.02%."""

_MOST_SAMPLES = 1_000_000
_FEWEST_PER_ROW = 17  # 4n + 1, so that both ends and the quartiles are among them
_OFFSET = 1 << 15


def packed_samples(entries: Entries) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Each row's number of samples, how many are kept, and those in rising order as 16-bit integers."""
    taken = pc.list_value_length(entries.samples).fill_null(0).to_numpy().astype(np.int64)
    samples = pc.list_flatten(entries.samples).to_numpy()
    row = np.repeat(np.arange(len(taken)), taken)
    with np.errstate(all="ignore"):  # a device's timer can read zero
        steps = np.log2(samples / entries.rows["median_us"].to_numpy()[row]) * STEPS_PER_DOUBLING
    codes = np.nan_to_num(steps).clip(-_OFFSET, _OFFSET - 1).round().astype(np.int64) + _OFFSET
    ordered = np.sort(row << 16 | codes)

    share = max(_FEWEST_PER_ROW, _MOST_SAMPLES // max(len(taken), 1) // 4 * 4 + 1)
    kept = taken if len(samples) <= _MOST_SAMPLES else np.minimum(taken, share)
    row = np.repeat(np.arange(len(kept)), kept)
    place = np.arange(len(row)) - _starts(kept)[row]
    rank = np.rint(place * (taken[row] - 1) / np.maximum(kept[row] - 1, 1)).astype(np.int64)
    chosen = (ordered[_starts(taken)[row] + rank] & 0xFFFF) - _OFFSET
    return taken, kept, chosen.astype("<i2").tobytes()


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
