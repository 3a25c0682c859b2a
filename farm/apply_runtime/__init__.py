"""The part of `farm.apply` that runs winners inside the user's own process. See docs/tuning-database.md."""
