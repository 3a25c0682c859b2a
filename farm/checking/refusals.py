"""Tells a kernel's failure at a size or layout that nobody listed from a refusal, and from rounding."""

import re

import torch

from farm.core import status
from farm.core.rows import Row
from farm.kernels.input_values import Inputs
from farm.kernels.kernel import as_tuple
from registry import Signature
from registry.catalog import op_named

# A bug at an edge is gross, and the limits of a case with a handful of elements are rough.
_MARGIN = 4.0
_REFUSAL = re.compile(
    r"(InterpreterError: )*(AssertionError|ValueError|NotImplementedError|Unsupported\w*|"
    r"CompilationError|CompileTimeAssertionFailure|OutOfResources)\b"
)
# These come from `view`, and from the TORCH_CHECK of an extension.
_REFUSAL_BY_TORCH = re.compile(
    r"RuntimeError: .*(view size is not compatible|is invalid for input of size|contiguous|to view |"
    r"must be |multiple of|divisible|[Uu]nsupported|not supported|only support|to be true, but got false)"
)


def is_refusal(row: Row) -> bool:
    """Says whether the kernel declined the case: by a usual exception, or by any that its own code raises."""
    if row["status"] != status.ERROR:
        return row["status"] in (status.UNSUPPORTED, status.OUT_OF_MEMORY)
    message = row["message"] or ""
    if _REFUSAL.match(message) or _REFUSAL_BY_TORCH.match(message):
        return True
    last_frame = message.rpartition('  File "')[2]
    return bool(re.search(r"\n +raise (?!InterpreterError)", last_frame))


def may_be_rounding(row: Row) -> bool:
    """Says whether a mismatch is over its limits by only a little."""
    pairs = ((row.get("rms_error"), row.get("rms_limit")), (row.get("max_error"), row.get("max_limit")))
    shares = [error / limit for error, limit in pairs if error is not None and limit]
    return any(share > 1 for share in shares) and all(share < _MARGIN for share in shares)


def reference_accepts(case: Signature, device: torch.device) -> bool:
    """Says whether the reference gives an answer without NaN. Parsing cannot tell, since it sees no values."""
    op = op_named(case.op)
    try:
        # An index out of range would leave a GPU unusable, so the CPU goes first.
        for place in dict.fromkeys((torch.device("cpu"), device)):
            inputs = Inputs(case, place, 0)
            answer = as_tuple(op.reference(case, *inputs.exact()))
            if any(bool(output.double().isnan().any()) for output in answer):
                return False
            if op.native:
                op.native(case, *inputs.tensors)
    except Exception:
        return False
    return True
