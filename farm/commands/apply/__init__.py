"""`farm.apply`: a database's winners in the user's own process. See docs/tuning-database.md."""
