"""The exceptions that the registry raises, and helpers for their messages."""

import difflib
import re
from collections.abc import Iterable

_ALLOCATION_FAILED = re.compile(
    r"can't allocate memory|out of memory|std::bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


class ParseError(ValueError):
    """A command does not describe a problem. The message gives the cause, and a fix where there is one."""


class Unsupported(Exception):
    """An implementation or backend cannot compute this signature on this target."""


class RegistryError(Exception):
    """An op or implementation is declared wrongly."""


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether the error means that Python, PyTorch or a vendor's library could not allocate memory."""
    # The class is matched by name, since parsing must not import torch.
    has_memory_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return has_memory_type or bool(_ALLOCATION_FAILED.search(str(error)))


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns a "did you mean" clause for a mistyped word, or an empty string if no known word is close."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word.lower()[:80], by_folded, n=1, cutoff=cutoff)
    return f"; did you mean {by_folded[nearest[0]]}?" if nearest else ""
