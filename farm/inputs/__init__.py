"""Reads users' lists, logs, traces and models into distinct, counted cases."""
