"""`farm.apply`, which docs/tuning-database.md describes: a database's winners in the user's own process, with no Ray."""
