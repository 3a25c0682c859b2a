"""The part of `farm.apply` that runs winners inside the user's own process. See docs/tuning-database.md.

`winners` loads the database's winners. `hooks` and `kernels` intercept the calls of their ops in PyTorch's
dispatcher, and `routing` decides what runs for each form of call. A call that a winner serves is a hit, and any
other intercepted call is a miss. `guarded_kernel` checks a kernel before it serves, for `farm.load_kernel` too.
"""
