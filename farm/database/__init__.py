"""The tuning database, which docs/tuning-database.md describes. Imports neither torch nor Ray."""
