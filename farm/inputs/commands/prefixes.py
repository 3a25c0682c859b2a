"""Reads the text before a command, which may be a count or the prefix of MIOpen's logger."""

import re

from farm.inputs.commands.finder import Found
from farm.inputs.limits import MAX_COUNT
from registry.errors import ParseError

# Older versions of MIOpen start the line with the function's name, as in `miopenConvolutionForward: `.
_OLD_LOGGER = re.compile(r"miopen[A-Z]\w{1,60}: ")
# Those versions print no -F, so only the function's name gives the direction.
_OLD_DIRECTIONS = {
    "ConvolutionForward": "1",
    "ConvolutionBackwardData": "2",
    "ConvolutionBackwardWeights": "4",
    "PoolingForward": "1",
    "PoolingBackward": "2",
}
_OLD_FUNCTION = re.compile(rf"miopen({'|'.join(_OLD_DIRECTIONS)}): ")
_OLD_POOL_STRIDES = {"-u": "-v", "-v": "-u"}
_WHOLE_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+|[0-9]++"
# A spreadsheet may write a count as `1,200`, `1 200`, `1'200` or `12.00`.
_COUNT_CELL = re.compile(r"([0-9]{1,3}(?:[, '][0-9]{3})+|[0-9]+)(?:[.,]00?)?")
# The groups are the padding, the number and the separator after it.
_LEADING_NUMBER = re.compile(rf'( *+)"?({_WHOLE_NUMBER})"?( *[\t,;] *| +)')
# This matches what a shell allows before a program's name: assignments such as `A=1`, and then a folder.
_PATH_ALONE = re.compile(r"""(?>(?:\w+=\S*+ +)*)(?:["'`][^"'`]*+|[^\s:]*+)""")
# `uniq -c` and `cat -n` pad their numbers to these widths.
_UNIQ_WIDTH, _BSD_UNIQ_WIDTH, _CAT_WIDTH = 7, 4, 6


def is_logged(prefix: str) -> bool:
    """Says whether MIOpen's logger printed the command."""
    return "Command [" in prefix or ("miopen" in prefix and _OLD_LOGGER.search(prefix) is not None)


def as_called(command: Found, prefix: str) -> Found:
    """Returns the command for the call that MIOpen 1.x logged, and any other command as it is."""
    if not (function := _OLD_FUNCTION.search(prefix)) or {"-F", "--forw"} & {*command.words} or command.error:
        return command
    name, *flags = command.words
    if name.startswith("pool"):  # That logger gives the height's stride as -u, where the driver takes -v.
        flags = [_OLD_POOL_STRIDES.get(word, word) for word in flags]
    return command._replace(words=(name, "-F", _OLD_DIRECTIONS[function[1]], *flags))


def leading_count(prefix: str) -> int:
    """Returns the count that `uniq -c` or a spreadsheet put before a command, or else 1.

    Thread ids, times and the numbers of `cat -n`, `history` and lists are told apart by their spacing.
    """
    match = _LEADING_NUMBER.match(prefix)
    if not match:
        return 1
    padding, number, gap = match.groups()
    width, between = len(padding + number), prefix[match.end() :]
    # A tab, comma or semicolon ends a cell. The number is no count if `cat -n` padded it, or if it is the first
    # part of a longer number.
    if gap.strip(" "):
        is_count = not (padding and width == _CAT_WIDTH) and (gap == "\t" or not between[:1].isdigit())
    elif padding:
        aligned = width in (_UNIQ_WIDTH, _BSD_UNIQ_WIDTH)
        is_count = gap == " " and (aligned or bool(_PATH_ALONE.fullmatch(between)))
    else:
        is_count = bool(_PATH_ALONE.fullmatch(between))
    return read_count(number) if is_count else 1


def read_count(text: str) -> int:
    """Parses a count, which may have thousands separators. It raises `ParseError` if the count is out of range."""
    if not 1 <= (count := _whole_number(text)) <= MAX_COUNT:
        raise ParseError(f"the count {text[:40]!r} is not a whole number from 1 to {MAX_COUNT:,}")
    return count


def read_size(title: str, text: str) -> int:
    """Parses a size in the column of this title, as a spreadsheet or pandas may write it."""
    if not (size := _whole_number(text)):
        raise ParseError(f"{title} is {text[:40]!r}, which is not a whole number above 0")
    return size


def _whole_number(text: str) -> int:
    """Returns the number in a cell, or 0 if the cell holds no whole number."""
    match = _COUNT_CELL.fullmatch(text) if len(text) < 20 else None
    return int(re.sub("[, ']", "", match[1])) if match else 0
