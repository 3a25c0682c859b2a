"""Tuning in which a whole model is the judge. See docs/tuning-models.md."""
