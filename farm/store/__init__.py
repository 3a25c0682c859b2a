"""Runs on disk or in an object store: Parquet rows and a `run.json`. docs/results.md has the format."""
