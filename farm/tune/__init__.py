"""Searching for faster kernels, and what becomes of the winners. docs/tuning.md describes it."""
