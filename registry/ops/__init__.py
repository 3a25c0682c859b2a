"""One module per op, each exposing `OP`. Modules whose names start with `_` are helpers."""
