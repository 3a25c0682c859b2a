"""Each op has one module here, which exposes `OP`. Modules whose names start with `_` are helpers.

`farm ops NAME` prints the module's docstring from its second paragraph on, so that is written for the op's users.
"""
