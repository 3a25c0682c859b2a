"""Turns what a PyTorch program does into a counted list of commands."""
