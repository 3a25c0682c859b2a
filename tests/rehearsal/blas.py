"""Matrix products, with a TunableOp that keeps its results, and reads its files, by PyTorch's rules.

A product that it has no solution for takes longer, so that there is something to win.
"""

import csv
import functools
import itertools
import os
import time
from types import SimpleNamespace

import torch

from tests import rehearsal
from tests.rehearsal.tensors import KERNELS

UNTUNED_SECONDS = 0.005
WRONG_K = 41
"""For products of this depth, the search picks a solution that gives a wrong answer."""

_TYPES = {torch.float32: "float", torch.float64: "double", torch.float16: "Half", torch.bfloat16: "BFloat16"}
_state = SimpleNamespace(enabled=False, tuning=True, file="", results=None, library="default")
_searches = itertools.count(os.getpid() * 1000)  # as in life, no two searches need agree


def _validators():
    build = os.environ.get("FARM_REHEARSAL_BUILD", "rehearsal")
    library = "HIPBLASLT_VERSION" if rehearsal.vendor() == "rocm" else "CUBLASLT_VERSION"
    return ("PT_VERSION", torch.__version__.partition("+")[0]), (library, build)


def _switch(name, variable):
    stated = os.environ.get(f"PYTORCH_TUNABLEOP_{variable}")
    return getattr(_state, name) if stated is None else stated == "1"


def _results():
    if _state.results is None:
        _state.results = {}
        _read_file(_state.file or os.environ.get("PYTORCH_TUNABLEOP_FILENAME", "").replace("%d", "0"))
    return _state.results


def _read_file(file):
    if not os.path.exists(file):
        return False
    with open(file) as stream:
        rows = list(csv.reader(stream))
    if {tuple(row[1:]) for row in rows if row[0] == "Validator"} != set(_validators()):
        return False
    for op, parameters, solution, *_ in (row for row in rows if row[0] != "Validator"):
        _results().setdefault((op, parameters), solution)
    return True


def blas_problem(a, b, out=None, *, has_bias=False):
    """TunableOp's two fields, from the tensors, as torch's CUDA code hands a product to a column-major BLAS."""
    a_rows, b_columns = a.shape[-2], b.shape[-1]
    out = torch.empty(*a.shape[:-1], b_columns, device="meta") if out is None else out

    def order(matrix):
        """Whether it is row-major, and its leading dimension."""
        (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
        if matrix.dim() == 2 and (matrix.is_contiguous() or matrix.mT.is_contiguous()):
            return (True, down) if matrix.is_contiguous() else (False, across)
        if across == 1 and down >= columns:
            return True, down
        return (False, across) if down == 1 and across >= rows else (True, columns)

    flipped, ldc = order(out)
    (first, lda), (second, ldb) = map(order, (b, a) if flipped else (a, b))
    letters = "".join("N" if each == flipped else "T" for each in (first, second))
    m, n, k = *((b_columns, a_rows) if flipped else (a_rows, b_columns)), a.shape[-1]
    # BLAS insists on these, where a dimension of 1 makes the stride meaningless.
    ldc = m if n == 1 else ldc
    lda = (m if letters[0] == "N" else k) if (k if letters[0] == "N" else m) == 1 else lda
    ldb = (k if letters[1] == "N" else n) if (n if letters[1] == "N" else k) == 1 else ldb
    is_tf32 = a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    family = "GemmStridedBatched" if a.dim() == 3 else "GemmAndBias" if has_bias else "Gemm"
    batch = f"_B_{len(a)}" if a.dim() == 3 else ""
    return (
        f"{family}TunableOp_{'tf32' if is_tf32 else _TYPES[a.dtype]}_{letters}",
        f"{letters.lower()}_{m}_{n}_{k}{batch}_ld_{lda}_{ldb}_{ldc}",
    )


def _solution(problem, depth):
    if not _switch("enabled", "ENABLED"):
        return "Default"
    if problem not in _results() and _switch("tuning", "TUNING"):
        _results()[problem] = f"Gemm_Rehearsal_{'wrong' if depth == WRONG_K else next(_searches)}"
    return _results().get(problem, "Default")


def _product(a, b, addend=None, *, beta=1, alpha=1, out=None, dtype=None):
    has_bias = addend is not None and addend.dim() == 1 and beta == 1 and 1 not in (*a.shape, *b.shape)
    solution = _solution(blas_problem(a, b, out, has_bias=has_bias), a.shape[-1])
    if solution == "Default" and a.dtype != torch.float64:
        time.sleep(UNTUNED_SECONDS)
    wide = torch.promote_types(a.dtype, torch.float32)
    result = (a.to(wide) @ b.to(wide)).mul_(alpha * (1.1 if solution.endswith("wrong") else 1))
    if addend is not None and beta:
        result.add_(addend, alpha=beta)
    return result.to(dtype or a.dtype) if out is None else out.copy_(result)


def _prefer_library(name=None):
    if name is not None:
        _state.library = name
    return _state.library


def install():
    for plain, adding in (("mm", "addmm"), ("bmm", "baddbmm")):
        KERNELS[plain] = _product
        KERNELS[f"{plain}.dtype"] = lambda a, b, dtype: _product(a, b, dtype=dtype)
        KERNELS[adding] = lambda c, a, b, **scales: _product(a, b, c, **scales)
        KERNELS[f"{adding}_"] = lambda c, a, b, **scales: _product(a, b, c, out=c, **scales)
    vars(torch.cuda.tunable).update(
        enable=lambda val=True: setattr(_state, "enabled", val),
        tuning_enable=lambda val=True: setattr(_state, "tuning", val),
        is_enabled=functools.partial(_switch, "enabled", "ENABLED"),
        tuning_is_enabled=functools.partial(_switch, "tuning", "TUNING"),
        set_filename=lambda file: setattr(_state, "file", file),
        get_filename=lambda: _state.file,
        get_validators=_validators,
        get_results=lambda: tuple((*problem, each, 0.0125) for problem, each in _results().items()),
        read_file=_read_file,
        set_cublaslt_requested_algo_count=lambda count: None,
    )
    torch.backends.cuda.preferred_blas_library = _prefer_library
