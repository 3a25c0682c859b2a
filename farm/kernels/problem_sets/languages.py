"""Decides which solutions farm can run."""

import os
import re

from registry import Target, Unsupported

_COMPILES = re.compile(r"\b(load_inline|cpp_extension)\b")
_TRITON = re.compile(r"^\s*(import|from) triton\b", re.M)


def check_runnable(source: str, target: Target, languages: tuple[str, ...] = ()) -> None:
    """Raises `Unsupported` unless the solution is in PyTorch, or in Triton that can run on the target."""
    if others := [
        language for language in languages if language.lower() not in ("python", "pytorch", "triton")
    ]:
        raise Unsupported(f"it is written in {others[0]}, and farm runs solutions in PyTorch or Triton")
    if _COMPILES.search(source):
        raise Unsupported("it compiles C++ or CUDA, and farm runs solutions in PyTorch or Triton")
    if _TRITON.search(source) and target.kind == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        raise Unsupported("it is written in Triton, which needs a GPU")
