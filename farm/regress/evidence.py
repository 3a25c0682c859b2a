"""What one side of a comparison knows of each case, with one time per process."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from farm.errors import FarmError
from farm.regress.statistics import Processes
from farm.status import FAILURES, MISMATCH, OK, UNSUPPORTED
from farm.store.reading import StoredRun
from farm.tune.trials import BASELINE

RECHECK = "recheck"
"""The `stage` of a row that measures a night's suspect again."""

DESCRIPTION = (
    *("key", "backend", "kind", "implementation", "config", "op", "direction", "dtype", "count"),
    *("target", "file", "line", "command"),
)
_TIMES = ("median_us", "min_us", "control_us")
_MEASURING_PLANS = ("run", "nightly", "tune")
_SHORTEST_US = 1e-3  # a device's timer can read zero


@dataclass(frozen=True)
class Evidence:
    cases: pd.DataFrame
    """`DESCRIPTION`, `status` and `message`; and `failures` and `rechecks`, which count rows."""
    processes: Processes


def measurements(run: StoredRun) -> pd.DataFrame:
    """The rows that measure a case as it is. Of a tuning run, those are the defaults measured by themselves."""
    if (plan := run.manifest.get("plan", "run")) not in _MEASURING_PLANS:
        raise FarmError(f"{run.location} was made by farm {plan}, and holds no times to compare")
    rows = run.rows([*DESCRIPTION, *_TIMES, "status", "message", "stage", "job", "repeat"]).to_pandas()
    rows = rows[rows["stage"].isna() | rows["stage"].isin([BASELINE, RECHECK])]
    return rows[(rows["status"] != OK) | rows["median_us"].notna()]


def gather(rows: pd.DataFrame, identity: Sequence[str]) -> Evidence:
    """Rows that agree in the `identity` columns are the processes of one case."""
    case = rows.groupby(list(identity), sort=False, dropna=False).ngroup().to_numpy()
    size = case.max(initial=-1) + 1
    failed, timed, wrong, rechecked = (
        mask.to_numpy(bool)
        for mask in (
            rows["status"].isin(FAILURES),
            rows["status"] == OK,
            rows["status"] == MISMATCH,
            rows["stage"] == RECHECK,
        )
    )

    def per_case(mask: np.ndarray) -> np.ndarray:
        return np.bincount(case[mask], minlength=size)

    # One crash that never came back may be the machine's doing. One wrong answer never is.
    excused = (per_case(failed) == 1) & (per_case(wrong) == 0) & (per_case(timed & rechecked) >= 2)
    precedence = np.select([wrong, failed & ~excused[case], timed], [0, 1, 2], 3)
    order = np.lexsort((precedence, case))
    speakers = order[np.searchsorted(case[order], np.arange(size))]
    cases = rows.iloc[speakers][[*DESCRIPTION, "status", "message"]].reset_index(drop=True)
    cases = cases.assign(failures=per_case(failed), rechecks=per_case(rechecked))

    timed = timed & (cases["status"] == OK).to_numpy(bool)[case]
    column = pd.Series(case[timed]).groupby(case[timed]).cumcount().to_numpy()
    matrices = [np.full((size, column.max(initial=0) + 1), np.nan) for _ in _TIMES]
    for matrix, name in zip(matrices, _TIMES, strict=True):
        matrix[case[timed], column] = np.log(np.maximum(rows[name].to_numpy(float)[timed], _SHORTEST_US))
    return Evidence(cases, Processes(*matrices))


def outcomes(statuses: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which cases passed, failed, and were declined. An absent case did none of these."""
    return tuple(statuses.isin(each).to_numpy() for each in ([OK], FAILURES, [UNSUPPORTED]))  # type: ignore[return-value]
