"""Reads Python code for a digest: the names that it uses, its definitions, and the outline of its syntax.

A problem's keys hold the digest of an `outline`, so a change to that function would orphan stored results.
"""

import ast
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def names_used_by(code: CodeType) -> Iterator[str]:
    """Yields the global names and the attributes that the code uses, and those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_used_by(constant)


@functools.lru_cache(maxsize=16)
def definitions_by_line(source: str) -> dict[int, list[Any]]:
    """Returns the function definitions by their first line, which is that of a decorator if there is one."""
    found: dict[int, list[Any]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _DEFINITIONS):
            first: Any = (getattr(node, "decorator_list", None) or [node])[0]
            found.setdefault(first.lineno, []).append(node)
    return found


def outline(node: Any) -> Any:
    """Returns a syntax tree as nested lists, without docstrings and annotations.

    Empty fields are left out too, because every new Python adds some.
    """
    if isinstance(node, list):
        return [outline(child) for child in node if not _is_docstring(child)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.JoinedStr):
        node = ast.JoinedStr(_joined_texts(node.values))
    fields = [
        field for field in ast.iter_fields(node) if field[0] not in ("annotation", "returns", "ctx", "kind")
    ]
    return [
        type(node).__name__,
        *([name, outline(value)] for name, value in fields if value not in (None, [])),
    ]


def _joined_texts(parts: list[Any]) -> list[Any]:
    """Returns an f-string's parts with one text between two fields, and no empty text, as Python 3.11 has them.

    Some later versions leave an empty text after a nested format, or cut a text in two.
    """
    joined: list[Any] = []
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            joined += run
        elif text := "".join(part.value for part in run):
            joined.append(ast.Constant(text))
    return joined


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
