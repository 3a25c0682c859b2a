"""Gathers the page's warnings about times. They are the warnings that the terminal gives after a run."""

from dataclasses import dataclass

import pandas as pd

from farm.analysis.timing_doubts import UNSTEADY_SPREAD, is_unsteady
from farm.core.formatting import first_line
from farm.core.status import OK
from farm.report.results_table import ResultsTable

_MOST_MESSAGES = 5


@dataclass(frozen=True)
class TimingWarnings:
    """A TimingWarnings counts the rows whose times are in doubt."""

    unsteady: int
    shared: int
    """This counts the rows that were timed while another process was using their GPU."""
    shared_hosts: list[str]
    messages: list[tuple[str, int, int]]
    """These are the commonest messages of rows that passed. Each has its number of rows, and its first result."""
    unsteady_spread: float = UNSTEADY_SPREAD


def with_timing_warnings(results: ResultsTable, table: pd.DataFrame) -> tuple[pd.DataFrame, TimingWarnings]:
    """Returns the table and the warnings. The table gains `doubts`, which lists a result's doubts with commas."""
    rows, result = results.rows, results.result_of_row
    masks = {
        "unsteady": is_unsteady(rows),
        "implausible": rows["implausible"].eq(True),
        "shared GPU": rows["other_processes"].astype(float) > 0,
    }
    doubts = pd.Series("", table.index, object)
    for word, mask in masks.items():
        doubts[table.index.isin(result[mask])] += f"{word},"
    remarks = rows.assign(result=result)[(rows["status"] == OK) & (rows["message"].fillna("") != "")]
    alike = remarks.groupby(remarks["message"].map(first_line), sort=False)["result"].agg(["size", "first"])
    return table.assign(doubts=doubts.str.rstrip(",")), TimingWarnings(
        unsteady=int(masks["unsteady"].sum()),
        shared=int(masks["shared GPU"].sum()),
        shared_hosts=sorted(rows.loc[masks["shared GPU"], "host"].unique()),
        messages=list(alike.nlargest(_MOST_MESSAGES, "size").itertuples(name=None)),
    )
