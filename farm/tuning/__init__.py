"""The tuner, which searches for each case's fastest kernel. docs/tuning.md describes it."""
