"""Turns one command, already split into tokens, into signatures."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from registry.catalog import op_for_command
from registry.dialects.braces import expanded
from registry.dialects.names import unknown_command
from registry.errors import ParseError
from registry.op import Command
from registry.signature import Signature
from registry.tensors import MAX_ELEMENTS, MAX_RANK

DIALECTS = ("miopen", "boo")
DRIVERS = {"MIOpenDriver": "miopen", "iree-boo-driver": "boo"}

_PLAIN_WORDS = re.compile(r"[\w .,+-]*", re.ASCII)
MAX_FLOPS = 2**63 - 1


class Reading(NamedTuple):
    """A Reading holds the cases and warnings from one command, and says whether the dialect mattered."""

    signatures: tuple[Signature, ...]
    warnings: Sequence[str]
    may_depend_on_dialect: bool
    depends_on_dialect: bool
    """This is true if the op knows that it does. Otherwise only a second parse can tell."""


def read_tokens(tokens: Sequence[str], dialect: str = "miopen", *, logged: bool = False) -> Reading:
    """Reads a command name and its arguments as the dialect's own driver would."""
    if not tokens:
        raise ParseError("there is no command name")
    name, arguments = tokens[0], tokens[1:]
    op = op_for_command(name)
    if op is None:
        raise ParseError(unknown_command(name))
    given = op.flags.read(arguments, abbreviations=dialect == "boo") if op.flags else {}
    defaults = op.flags.defaults if op.flags else {}
    command = Command(name, op.commands.get(name, ""), dialect, logged, arguments, given, defaults)
    signatures = tuple(op.parse(command))
    for signature in signatures:
        if not signature.is_plainly_small():
            check_size(signature)
    return Reading(signatures, command.warnings, command.asked_dialect, command.dialects_differ)


def parse_command(line: str, dialect: str = "miopen") -> tuple[Signature, ...]:
    """Returns the cases of one clean command line, such as a signature's own `command()`."""
    try:
        tokens = (
            line.split() if _PLAIN_WORDS.fullmatch(line) else shlex.split(line)
        )  # Plain words avoid the slow shlex.
    except ValueError as error:
        raise ParseError(str(error).lower()) from None
    if tokens and tokens[0] in DRIVERS:
        dialect = DRIVERS[tokens.pop(0)]
    sweep = expanded(tokens) if "{" in line else [tuple(tokens)]
    return tuple(case for words in sweep for case in read_tokens(words, dialect).signatures)


def check_size(signature: Signature) -> None:
    """Refuses a problem so large that a number computed from it could overflow an int64 or a float."""
    for spec in signature.inputs() + signature.outputs():
        if len(spec.shape) > MAX_RANK:
            raise ParseError(f"{spec.name} has {len(spec.shape)} dimensions; the limit is {MAX_RANK}")
        if max(spec.elements, spec.extent, *spec.shape, *spec.strides) > MAX_ELEMENTS:
            raise ParseError(f"{spec.name} would have over 2^48 elements; check the sizes")
    if signature.flops() > MAX_FLOPS:
        raise ParseError("the problem would take over 2^63 operations; check the sizes")
