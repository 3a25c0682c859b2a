"""The errors and warnings that users see."""

import logging
from collections.abc import Collection

from farm.core.masking import mask


def _mask_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = mask(record.getMessage()), None
    return True


log = logging.getLogger("farm")
log.addFilter(_mask_record)


class FarmError(Exception):
    """farm cannot go on, for a reason that the user can fix. The command line prints it without a trace."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(mask(part) if isinstance(part, str) else part for part in args))


def check_choice(name: str, known: Collection[str], complaint: str, advice: str = "") -> None:
    """Raises `FarmError` if the name is not known.

    The message has the complaint and the nearest known name. If no name is near, it has the advice, or else all
    known names.
    """
    if name not in known:
        from registry.errors import suggestion

        advice = advice or f"choose from {', '.join(known)}"
        raise FarmError(f"{complaint} {name}{suggestion(name, known) or '; ' + advice}")
