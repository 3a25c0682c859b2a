"""Compares the answers of two sides, for the ops that have no reference but themselves."""

import numpy as np
import pandas as pd

from farm.core.answers import are_comparable, disagreement
from farm.core.status import MISMATCH, OK

NOT_COMPARED = "the op has no reference, and the sides have no answers for the same inputs to compare"


def compare_answers(before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Returns the new side's cases, in which a changed answer is a mismatch, and two masks.

    The first marks the changed answers, and the second the answers that should be compared but cannot be.
    """
    old, now = (side["answer"].astype(object).fillna("").to_numpy(object) for side in (before, after))
    passed, passes = (side["status"].isin([OK]).to_numpy() for side in (before, after))
    statuses, messages = (after[name].to_numpy(object).copy() for name in ("status", "message"))
    is_changed, is_unknown = np.zeros((2, len(after)), bool)
    # A night's baseline keeps its answer while a failure is accepted.
    for index in np.flatnonzero(passes & (old != now) & (passed | (old != ""))):
        if not are_comparable(old[index], now[index]):
            is_unknown[index] = True
        elif difference := disagreement(old[index], now[index]):
            is_changed[index], statuses[index] = True, MISMATCH
            messages[index] = f"{difference}, and the op has no reference to say which is right"
    if is_changed.any():
        after = after.assign(status=statuses, message=messages)
    return after, is_changed, is_unknown
