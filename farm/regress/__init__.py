"""Compares runs, and gates each night against its history. docs/nightly.md explains the verdicts.

For other parts of farm: `verdicts` has the data types, `wording` spells them, `records.stored_verdicts(run)`
gives what a night came to, and `history.case_history(run)` each case's nights.
"""
