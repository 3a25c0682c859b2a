"""Packs each result's earlier nights for the page."""

from typing import Any

import numpy as np
import pandas as pd

from farm.core.verdicts import AGAINST, VERDICTS
from farm.store.gate.series import History, case_history
from farm.store.runs.reading import StoredRun

_MOST_NIGHTS, _FEWEST_NIGHTS = 90, 7
_MOST_POINTS = 400_000
_MOVERS = 5
# A time is 16 bits of its logarithm, good to 0.04%, and 0 means none.
_STEPS_PER_DOUBLING, _SHORTEST_US = 1024, 1e-4


def packed_history(run: StoredRun, table: pd.DataFrame) -> tuple[dict[str, Any] | None, bytes]:
    """Returns a summary of the series, and a time, baseline and verdict for each result and night as bytes.

    The summary is None until the series has two nights.
    """
    nights = int(np.clip(_MOST_POINTS // max(len(table), 1), _FEWEST_NIGHTS, _MOST_NIGHTS))
    history = case_history(run, table, nights)
    if history is None or len(history.nights) < 2:
        return None, b""
    verdicts = np.where(history.has_other_timer, 0, history.verdicts + 1)
    codes = np.stack(
        [_encode_times(history.median_us), _encode_times(history.baseline_us), verdicts], axis=-1
    )
    against = np.isin(history.verdicts, [VERDICTS.index(verdict) for verdict in AGAINST])
    return {
        "series": history.series,
        "nights": history.nights,
        "created": history.created,
        "against": against.sum(axis=0).tolist(),
        **_trends(history, against[:, -1]),
        "verdicts": VERDICTS,
        "steps_per_doubling": _STEPS_PER_DOUBLING,
        "shortest_us": _SHORTEST_US,
    }, codes.astype("<u2").tobytes()


def _encode_times(times_us: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.log2(times_us / _SHORTEST_US) * _STEPS_PER_DOUBLING).clip(0, 0xFFFF).round()


def _trends(history: History, against: np.ndarray) -> dict[str, Any]:
    """Returns the mean change on each night, and the cases that moved most.

    Each case counts from its own first night, so one that joins the list does not move the mean.
    """
    logs = pd.DataFrame(np.log(history.median_us))
    moved = logs.sub(logs.bfill(axis=1)[0], axis=0)
    mean = np.exp(moved.mean().to_numpy())
    latest = pd.DataFrame({"against": against, "size": moved.iloc[:, -1].abs()}).dropna()
    return {
        "mean": [None if np.isnan(ratio) else ratio for ratio in mean.tolist()],
        "movers": latest.sort_values(["against", "size"], ascending=False).index[:_MOVERS].tolist(),
    }
