"""Finds the program in a language model's reply, which often has prose around Markdown code fences."""

import ast
import re
import textwrap

_FENCE = re.compile(r"`{3,}[^`\n]*")
_DEFINES_ANSWER = re.compile(r"^[ \t]*(class ModelNew *([(:]|$)|ModelNew *=)", re.MULTILINE)


def program_in(reply: str) -> str:
    """Returns the last fenced block that defines `ModelNew`, at the line numbers that it has in the reply.

    A reply that is Python already is returned as it is, and so is one without such a block. Fences are not paired,
    since a prompt may end with the opening fence, and a reply may be cut off before the closing one.
    """
    parts = _FENCE.split(reply)
    if len(parts) == 1 or _is_python(reply):
        return reply
    for position in reversed(range(len(parts))):
        if _DEFINES_ANSWER.search(parts[position]):
            lines_before = sum(part.count("\n") for part in parts[:position])
            return "\n" * lines_before + textwrap.dedent(parts[position])
    return reply


def _is_python(text: str) -> bool:
    try:
        ast.parse(text)
    except (SyntaxError, ValueError):
        return False
    return True
