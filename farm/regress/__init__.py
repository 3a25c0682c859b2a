"""Compares runs, and gates each night against its history. docs/nightly.md explains the verdicts."""
