"""Stopping rules, races and tests of significance. Plain numbers in, plain numbers out."""
