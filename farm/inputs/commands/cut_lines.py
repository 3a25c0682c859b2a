"""Tells whether the command in a file's last line was cut short, as happens when a job is killed while it logs.

Many whole files lack their last line end too, so that alone is no sign of a cut.
"""

import re
from collections.abc import Iterable, Sequence

from farm.inputs.commands.finder import Found
from farm.inputs.commands.words import FLAG
from registry.errors import ParseError

CUT_SHORT = "the file ends in the middle of this line; remove the line, or end it if it is whole"

# People often write a short command below a slightly longer one. So a command that is the start of another is a sign
# of a cut only if it has this many flags, or lacks this many.
_TELLING_FLAGS = 3
# The loggers of MIOpen and hipBLASLt print these flags after everything that describes the call.
_CLOSING_FLAGS = ("-t", "--activation_type")
_ESCAPED = re.compile(r"\\.")


def may_be_cut(text: str, command: Found, earlier: Iterable[Found], *, is_logged: bool) -> bool:
    """Says whether a command in a last line without a line end shows signs of a cut.

    `earlier` are the commands of the lines above. It raises `ParseError` if the cut is certain.
    """
    words = command.words
    if not words or not text.rstrip("-, ").endswith(words[-1]):
        return False
    if _ESCAPED.sub("", text).count('"') % 2:
        raise ParseError(CUT_SHORT)
    flags = _flags_of(words)
    if any(flag in flags for flag in _CLOSING_FLAGS):
        return False
    alike = [other.words for other in earlier if other.words[:1] == words[:1]]
    if words in alike:
        return False
    forms = set(map(_flags_of, alike))
    lost = set() if flags in forms else {form[len(flags) :] for form in forms if form[: len(flags)] == flags}
    if is_logged or "--api_method" in flags:
        if any(flag in rest for rest in lost for flag in _CLOSING_FLAGS):
            raise ParseError(CUT_SHORT)
        # No logger prints a direction or a layout before the sizes.
        return bool(lost) or not (flags[-1:] == ("-F",) or words[-1].isupper())
    if len(flags) < _TELLING_FLAGS:
        return any(len(rest) >= _TELLING_FLAGS for rest in lost)
    last_values = [other[-1] for other in alike if _flags_of(other) == flags]
    has_lost_digits = words[-1].isdigit() and len(words[-1]) < min(map(len, last_values), default=0)
    # rocBLAS's logger ends some lines with the batch, and no prefix shows that it wrote them.
    return bool(lost) or has_lost_digits or flags[-1] == "--batch_count"


def _flags_of(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word.partition("=")[0] for word in words if FLAG.match(word))
