"""The errors and warnings that users see."""

import logging
from collections.abc import Collection

log = logging.getLogger("farm")


class FarmError(Exception):
    """farm cannot go on, for a reason that the user can fix. The command line prints it without a trace."""


def check_choice(name: str, known: Collection[str], complaint: str, advice: str = "") -> None:
    """Raises `FarmError` if the name is not known.

    The message has the complaint and the nearest known name. If no name is near, it has the advice, or else all
    known names.
    """
    if name not in known:
        from registry.errors import suggestion

        advice = advice or f"choose from {', '.join(known)}"
        raise FarmError(f"{complaint} {name}{suggestion(name, known) or '; ' + advice}")
