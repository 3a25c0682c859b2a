"""`farm tune`: the search for faster kernels. docs/tuning.md describes it."""
