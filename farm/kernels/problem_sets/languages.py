"""Decides which solutions farm can run."""

import ast
import os
from collections.abc import Iterable

from registry import Target, Unsupported

_COMPILERS = {"load_inline", "cpp_extension"}


def check_runnable(sources: Iterable[str], target: Target, languages: tuple[str, ...] = ()) -> None:
    """Raises `Unsupported` unless the solution is in PyTorch, or in Triton that can run on the target."""
    if others := [
        language for language in languages if language.lower() not in ("python", "pytorch", "triton")
    ]:
        raise Unsupported(f"it is written in {others[0]}, and farm runs solutions in PyTorch or Triton")
    used = {name for source in sources for name in _used_names(source)}
    if used & _COMPILERS:
        raise Unsupported("it compiles C++ or CUDA, and farm runs solutions in PyTorch or Triton")
    if "triton" in used and target.kind == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        raise Unsupported("it is written in Triton, which needs a GPU")


def _used_names(source: str) -> set[str]:
    """Returns the attributes that the code reads, and every part of the name of each import that it uses."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Loading the file reports that.
        return set()
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = alias.name.split(".")
                if alias.name == "*" or (alias.asname or parts[0]) in variables:
                    used.update(
                        parts if alias.asname else parts[:1], (getattr(node, "module", "") or "").split(".")
                    )
    return used
