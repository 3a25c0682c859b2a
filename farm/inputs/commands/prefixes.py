"""What the text before a command says about it."""

import re

from farm.inputs.limits import MAX_COUNT
from registry.errors import ParseError

_OLD_LOGGER = re.compile(r"miopen[A-Z]\w{1,60}: ")
_WHOLE_NUMBER = r"[0-9]{1,3}(?:,[0-9]{3})+|[0-9]++"
_COUNT_CELL = re.compile(r"([0-9]{1,3}(?:[, '][0-9]{3})+|[0-9]+)(?:[.,]00?)?")
_LEADING_NUMBER = re.compile(rf'( *+)"?({_WHOLE_NUMBER})"?( *[\t,;] *| +)')
_PATH_ALONE = re.compile(r"""(?>(?:\w+=\S*+ +)*)(?:["'`][^"'`]*+|[^\s:]*+)""")
_UNIQ_WIDTH, _BSD_UNIQ_WIDTH, _CAT_WIDTH = 7, 4, 6


def is_logged(prefix: str) -> bool:
    """Whether MIOpen's logger printed the command."""
    return "Command [" in prefix or ("miopen" in prefix and _OLD_LOGGER.search(prefix) is not None)


def leading_count(prefix: str) -> int:
    """The count that `uniq -c` or a spreadsheet put first, or else 1.

    Thread ids, times and the numbers of `cat -n`, `history` and lists are told apart by their spacing.
    """
    match = _LEADING_NUMBER.match(prefix)
    if not match:
        return 1
    padding, number, gap = match.groups()
    width, between = len(padding + number), prefix[match.end() :]
    if gap.strip(" "):
        counts = not (padding and width == _CAT_WIDTH) and (gap == "\t" or not between[:1].isdigit())
    elif padding:
        aligned = width in (_UNIQ_WIDTH, _BSD_UNIQ_WIDTH)
        counts = gap == " " and (aligned or bool(_PATH_ALONE.fullmatch(between)))
    else:
        counts = bool(_PATH_ALONE.fullmatch(between))
    return read_count(number) if counts else 1


def read_count(text: str) -> int:
    match = _COUNT_CELL.fullmatch(text) if len(text) < 20 else None
    if not match or not 1 <= (count := int(re.sub("[, ']", "", match[1]))) <= MAX_COUNT:
        raise ParseError(f"the count {text[:40]!r} is not a whole number from 1 to {MAX_COUNT:,}")
    return count
