"""The tuning database, which docs/tuning-database.md describes."""
