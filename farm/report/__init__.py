"""Runs and verdicts for people and for CI: HTML, Markdown and JUnit. Imports neither torch nor Ray."""
