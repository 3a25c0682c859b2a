"""Writes the files that a test needs."""

import json


def write(folder, files):
    """Writes each file below the folder, and returns the folder. Content that is not a text is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder
