"""Gives a found command its meaning: the dialect rule, and messages that name the likely cause."""

import re

from farm.inputs.commands.finder import Found
from farm.inputs.commands.suspects import look_alike
from registry.catalog import op_for_command
from registry.dialects import Reading, read_tokens
from registry.dialects.boo import without_driver_flags
from registry.errors import ParseError

# After a comma, a fraction or a word is a further cell: no thousands mark or decimal comma looks so.
_PLAINLY_CELLS = re.compile(r"[^,]+,.*(?:\d\.\d|[A-Za-z]{2})")
_HOW_TO_STATE = "pass --dialect, or put '# dialect: boo' or '# dialect: miopen' above it"


def interpret(found: Found, dialect: str | None, *, logged: bool, in_csv: bool) -> Reading:
    """The problems that a command describes, where `dialect` is the one stated for bare lines."""
    if found.problem:
        raise ParseError(found.problem)
    dialect = found.dialect or dialect
    try:
        reading = _read(found.words, dialect or "miopen", logged, in_csv)
    except ParseError as error:
        raise ParseError(_likely_cause(str(error), found.words, dialect)) from None
    warnings = [*reading.warnings]
    if found.dropped:
        warnings.append(f"dropped the unexpanded shell variable {' '.join(found.dropped)[:80]}")
    if len(found.words) == 1 and (op := op_for_command(found.words[0])) and not op.draw:
        warnings.append(f"{found.words[0]} has no flags, so every size is the driver's default")
    return Reading(reading.signatures, warnings, reading.may_depend_on_dialect)


def dialect_warning(found: Found, reading: Reading, *, in_csv: bool) -> str | None:
    """What to say of a line read as MIOpenDriver's for want of a dialect, if BOO reads it otherwise."""
    if not reading.may_depend_on_dialect:
        return None
    try:
        if _read(found.words, "boo", False, in_csv).signatures == reading.signatures:
            return None
    except ParseError:
        return None
    return f"read as MIOpenDriver would, but iree-boo-driver reads this line differently; {_HOW_TO_STATE}"


def _read(words: tuple[str, ...], dialect: str, logged: bool, in_csv: bool) -> Reading:
    try:
        return read_tokens(words, dialect, logged=logged)
    except ParseError:
        # Values may hold commas, so a row of a CSV with no header is cut only when it fails as it stands.
        if "," in words[-1] and "::" not in words[0] and (in_csv or _PLAINLY_CELLS.match(words[-1][:200])):
            return _read((*words[:-1], words[-1].partition(",")[0]), dialect, logged, False)
        if dialect == "boo" and op_for_command(words[0]):
            own = without_driver_flags(words)
            if len(own) < len(words):
                return read_tokens(own, dialect, logged=logged)
        raise


def _likely_cause(cause: str, words: tuple[str, ...], dialect: str | None) -> str:
    line = " ".join(words)
    if "\ufffd" in line:
        return "the command has bytes that are not UTF-8; save the file as UTF-8"
    if words[-1] == "\\":
        return "the file ends after a \\ that continues the command; is it cut short?"
    if re.search(r"\$[{(\w]|%\w+%", cause):
        return f"{cause}; replace the shell variable with its value"
    if dialect is None:
        try:
            _read(words, "boo", False, False)
            return f"{cause} (iree-boo-driver would accept the line: {_HOW_TO_STATE})"
        except ParseError:
            pass
    return look_alike(line) or cause
