"""Runs a whole model of the user's: to capture its calls, to judge winners in it, and to fill its compile cache."""
