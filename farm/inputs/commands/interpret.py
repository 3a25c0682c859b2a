"""Turns the words of a command into signatures. It chooses the dialect, and adds the likely cause to an error."""

import re

from farm.inputs.commands.finder import Found
from farm.inputs.commands.suspects import diagnose_foreign_command
from registry.catalog import op_for_command
from registry.dialects import Reading, read_tokens
from registry.dialects.boo import without_driver_flags
from registry.errors import ParseError
from registry.guesses import Guess

# This matches a value that is followed by more CSV cells. A fraction or a word after a comma cannot be a
# thousands separator or a decimal comma.
_VALUE_THEN_CELLS = re.compile(r"[^,]+,.*(?:\d\.\d|[A-Za-z]{2})")
_HOW_TO_STATE = "pass --dialect, or put '# dialect: boo' or '# dialect: miopen' above it"
_DIALECT_GUESS = Guess(
    f"read as MIOpenDriver would, but iree-boo-driver reads this line differently; {_HOW_TO_STATE}"
)


def interpret(found: Found, dialect: str | None, *, logged: bool, in_csv: bool) -> Reading:
    """Returns the signatures that a command describes, or raises `ParseError`.

    `dialect` applies only if the command names no driver. `logged` says that MIOpen's logger printed the command,
    and `in_csv` that more cells may follow it.
    """
    if found.error:
        raise ParseError(found.error)
    dialect = found.dialect or dialect
    try:
        reading = _read(found.words, dialect or "miopen", logged, in_csv)
    except ParseError as error:
        raise ParseError(_likely_cause(str(error), found.words, dialect)) from None
    warnings = [*reading.warnings]
    if found.dropped:
        warnings.append(Guess(f"dropped the unexpanded shell variable {' '.join(found.dropped)[:80]}"))
    if len(found.words) == 1 and (op := op_for_command(found.words[0])) and not op.draw:
        warnings.append(f"{found.words[0]} has no flags, so every size is the driver's default")
    return reading._replace(warnings=warnings) if warnings else reading


def dialect_guess(found: Found, reading: Reading, *, in_csv: bool) -> Guess | None:
    """Returns a guess if iree-boo-driver would read the command differently from MIOpenDriver.

    Call this for a command that was read as MIOpenDriver's only because no dialect was stated.
    """
    if reading.depends_on_dialect:
        return _DIALECT_GUESS
    if not reading.may_depend_on_dialect:
        return None
    try:
        if _read(found.words, "boo", False, in_csv).signatures == reading.signatures:
            return None
    except ParseError:
        return None
    return _DIALECT_GUESS


def _read(words: tuple[str, ...], dialect: str, logged: bool, in_csv: bool) -> Reading:
    """Parses the words. If that fails, it tries again without trailing CSV cells or the BOO driver's op_words flags."""
    try:
        return read_tokens(words, dialect, logged=logged)
    except ParseError:
        # A value may contain commas, so a row of a CSV without a header is cut only if it fails to parse whole.
        if "," in words[-1] and "::" not in words[0] and (in_csv or _VALUE_THEN_CELLS.match(words[-1][:200])):
            return _read((*words[:-1], words[-1].partition(",")[0]), dialect, logged, False)
        if dialect == "boo" and op_for_command(words[0]):
            op_words = without_driver_flags(words)
            if len(op_words) < len(words):
                return read_tokens(op_words, dialect, logged=logged)
        raise


def _likely_cause(cause: str, words: tuple[str, ...], dialect: str | None) -> str:
    """Returns the parser's message, or a more helpful one if the words show what probably went wrong."""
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
    return diagnose_foreign_command(line) or cause
