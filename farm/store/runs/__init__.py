"""Runs: Parquet rows and a `run.json`. docs/results.md has the format."""
