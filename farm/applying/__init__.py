"""`farm.apply`: a database's winners in the user's own process. docs/tuning-database.md describes it."""
