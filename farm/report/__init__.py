"""Writes runs and verdicts as HTML, Markdown and JUnit. This package imports neither torch nor Ray."""
