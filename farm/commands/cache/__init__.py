"""These are the plans of `farm cache`, which compiles ahead of time. docs/cache.md describes it."""
