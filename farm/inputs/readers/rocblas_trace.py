"""Reads rocBLAS's trace, in which each line lists the arguments of one call in order."""

import re

from farm.inputs.readers._base import MAY_BE_CUT, Hit, Reader, blas_hit, entry_of
from registry import ParseError
from registry.guesses import default_taken
from registry.ops.gemm.blas_clients import call_of, rocblas_function
from registry.ops.gemm.blas_flags import ROCBLAS

_MARK = re.compile(r"\brocblas_(?!(?:create|destroy|set|get|query|is|start|stop)_)(\w+),(?=[\w-]+,)")


class _Trace(Reader):
    """This reader turns each traced GEMM into one BLAS call."""

    marks = ("rocblas_",)

    def read(self, text: str) -> list[Hit]:
        if not (start := _MARK.search(text)):
            return []
        with entry_of("rocBLAS trace"):
            tokens, cells = rocblas_function(start[1]), text[start.end() :].split(",")
            names = _arguments(start[1])
            if len(cells) < len(names):
                raise ParseError(f"{len(names)} values are needed, not {len(cells)}; is the line cut short?")
            stated = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if name}
            # In device pointer mode, the library cannot print these.
            unknown = [name for name in ("alpha", "beta") if stated[name].lower().startswith(("0x", "nan"))]
            tokens += [
                word for name, cell in stated.items() if name not in unknown for word in (f"--{name}", cell)
            ]
            warnings: list[str] = [default_taken("the trace", name) for name in unknown]
            if self.lacks_line_end and len(cells) == len(names):
                warnings.append(MAY_BE_CUT)
            return [blas_hit(call_of(ROCBLAS, tokens, warnings, as_called=True), 1, warnings)]


def _arguments(function: str) -> list[str]:
    """Returns the bench client's flag for each argument of the function, and an empty name for a pointer."""
    is_typed, is_strided = "_ex" in function, "strided" in function

    def matrix(letter: str) -> list[str]:
        names = ["", f"{letter}_type", f"ld{letter}"] if is_typed else ["", f"ld{letter}"]
        return [*names, f"stride_{letter}"] if is_strided else names

    names = ["transposeA", "transposeB", "sizem", "sizen", "sizek"]
    names += ["alpha", *matrix("a"), *matrix("b"), "beta", *matrix("c")]
    if is_typed:
        names += matrix("d")
    if "batched" in function:
        names.append("batch_count")
    if is_typed:
        names.append("compute_type")
    return names


READER = _Trace
