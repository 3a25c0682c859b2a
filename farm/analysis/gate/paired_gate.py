"""These rules say which cases fail a night that is paired with a base side."""

import pandas as pd

from farm.analysis.gate.case_selector import NamedCases
from farm.core.status import FAILURES
from farm.core.verdicts import AGAINST, BROKEN, MISSING


def apply_paired_gate(verdicts: pd.DataFrame, known_failures: NamedCases) -> pd.DataFrame:
    """Returns the verdicts of the pairs, with `fails_gate` set as a night needs it.

    A case that fails on both sides has not changed, but the gate must not pass it. So it counts as broken.
    A known failure may be broken or missing.
    """
    verdict = verdicts["verdict"].mask(verdicts["status"].isin(FAILURES), BROKEN)
    verdicts = verdicts.assign(verdict=verdict)
    is_excused = known_failures.among(verdicts) & verdict.isin([BROKEN, MISSING])
    return verdicts.assign(fails_gate=verdict.isin(AGAINST) & ~is_excused)


def date_failures(
    verdicts: pd.DataFrame, previous: pd.DataFrame, identity: list[str], tonight: str
) -> pd.DataFrame:
    """Returns the verdicts with the column `since`, which names the night on which a case began to fail.

    `previous` is the table of the latest ledger, and `identity` lists the columns that name a case.
    """
    earlier = previous[[*identity, "since"]].astype(object)
    dated = verdicts[identity].astype(object).merge(earlier, "left", identity)
    return verdicts.assign(since=dated["since"].fillna(tonight).where(verdicts["fails_gate"], None))
