"""Finds commands in free text, such as logs, scripts and tables.

A line passes through these modules: `finder` locates each command, `words` splits it, and `interpret` turns the
words into signatures. `prefixes` reads the text before a command, such as a count. If a line has no command,
`suspects` decides whether to report it.
"""
