"""Compiled kernels, stored under a digest of all that they depend on. See docs/cache.md."""
