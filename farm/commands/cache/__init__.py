"""`farm cache`: compiling ahead of time. docs/cache.md describes it."""
