"""Finds commands in free text, and reads them."""
