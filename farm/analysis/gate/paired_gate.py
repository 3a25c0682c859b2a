"""These rules say which cases fail `farm ab`, or a night that is paired with a base side."""

import pandas as pd

from farm.analysis.gate.case_selector import NamedCases
from farm.analysis.objections import with_lasting_failures
from farm.core.verdicts import BROKEN, MISSING


def apply_paired_gate(verdicts: pd.DataFrame, known_failures: NamedCases) -> pd.DataFrame:
    """Returns the verdicts of the pairs, in which every failure fails the gate unless it is a known one."""
    verdicts = with_lasting_failures(verdicts)
    is_excused = known_failures.among(verdicts) & verdicts["verdict"].isin([BROKEN, MISSING])
    return verdicts.assign(fails_gate=verdicts["fails_gate"] & ~is_excused)


def date_failures(
    verdicts: pd.DataFrame, previous: pd.DataFrame, identity: list[str], tonight: str
) -> pd.DataFrame:
    """Returns the verdicts with the column `since`, which names the night on which a case began to fail.

    `previous` is the table of the latest ledger, and `identity` lists the columns that name a case.
    """
    earlier = previous[[*identity, "since"]].astype(object).drop_duplicates(identity)
    dated = verdicts[identity].astype(object).merge(earlier, "left", identity)
    return verdicts.assign(since=dated["since"].fillna(tonight).where(verdicts["fails_gate"], None))
