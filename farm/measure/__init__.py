"""Checks a kernel's answers, and times it."""
