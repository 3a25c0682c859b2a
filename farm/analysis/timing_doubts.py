"""Says which rows have a time that the reader should doubt, for the terminal and the report."""

import pandas as pd

UNSTEADY_SPREAD = 0.25


def is_unsteady(rows: pd.DataFrame) -> pd.Series:
    """Marks the rows whose samples drifted, or have a spread over `UNSTEADY_SPREAD`."""
    return (rows["spread"].astype(float) > UNSTEADY_SPREAD) | rows["steady"].eq(False)
