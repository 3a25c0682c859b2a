"""Judges a night against its series. docs/nightly.md explains the verdicts."""
