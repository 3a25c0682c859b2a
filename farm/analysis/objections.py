"""These rules keep a comparison from passing without evidence. `ab`, `nightly`, `bisect` and `compare` share them."""

from collections.abc import Collection

import pandas as pd

from farm.core.formatting import counted, first_line
from farm.core.status import ERROR, FAILURES, NOT_THE_SAME_CASE, OK
from farm.core.verdicts import BROKEN, FIXED


def with_lasting_failures(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Returns the verdicts with `broken` for each case that fails on both sides.

    Such a case has not changed, but it was not compared either.
    """
    fails = verdicts["status"].isin(FAILURES)
    return verdicts.assign(
        verdict=verdicts["verdict"].mask(fails, BROKEN), fails_gate=verdicts["fails_gate"] | fails
    )


def object_to_two_sides(verdicts: pd.DataFrame, base_statuses: pd.Series, own: Collection[str]) -> list[str]:
    """Returns an objection if no case, or none that ran one of the user's `own` implementations, was compared.

    A case that was wrong and is now right counts as compared. One whose base side raised an error does not,
    since that side may never have reached its kernel.
    """
    is_compared = verdicts["ratio"].notna() | ((verdicts["verdict"] == FIXED) & (base_statuses != ERROR))
    return _object(verdicts, is_compared, own, "was timed on both sides")


def object_to_ends(verdicts: pd.DataFrame, base_statuses: pd.Series, own: Collection[str]) -> list[str]:
    """Returns the reasons why a bisection cannot say which cases got worse between its two ends."""
    objections = object_to_two_sides(verdicts, base_statuses, own)
    if failing := int((verdicts["status"].isin(FAILURES) & base_statuses.isin(FAILURES)).sum()):
        objections.append(f"{counted(failing, 'case')} failed at both ends; choose an earlier --good.")
    if edited := sum(NOT_THE_SAME_CASE in note for note in verdicts["note"]):
        objections.append(
            f"The problem of {counted(edited, 'case')} was edited between the ends; choose a --good after that edit."
        )
    return objections


def object_to_night(verdicts: pd.DataFrame, own: Collection[str]) -> list[str]:
    """Returns an objection if the night timed no case, or none with one of the user's `own` implementations."""
    return _object(verdicts, verdicts["status"] == OK, own, "was timed")


def _object(verdicts: pd.DataFrame, is_evidence: pd.Series, own: Collection[str], deed: str) -> list[str]:
    if verdicts["fails_gate"].any():
        return []  # The failing cases say more.
    if not is_evidence.any():
        notes = [note for note in verdicts["note"] if note]
        example = f" One says: {first_line(notes[0])}" if notes else ""
        return [f"No case {deed}, so nothing could be compared.{example}"]
    if own and not verdicts["implementation"][is_evidence].isin(list(own)).any():
        return [
            f"None of your implementations ({', '.join(sorted(own))}) {deed}. "
            "To judge another one, name it with --implementation."
        ]
    return []
