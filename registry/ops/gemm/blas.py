"""Reads the matrix products of rocblas-bench and hipblaslt-bench, which are column-major."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from registry.dtypes import BLAS_TYPES
from registry.errors import ParseError
from registry.op import Command, command_name
from registry.ops.gemm import blas_flags
from registry.ops.gemm.signature import Gemm, compute_type
from registry.tensors import Shape

Flags = Mapping[str, Any]

_FUNCTIONS = {
    "rocblas-bench": [
        f"gemm{batching}{extended}"
        for batching in ("", "_batched", "_strided_batched")
        for extended in ("", "_ex")
    ],
    "hipblaslt-bench": ["matmul"],
}


def parse(command: Command) -> Gemm:
    _refuse_other_functions(command.name, command.tokens)
    flags = blas_flags.read(command.name, command.tokens)
    _refuse_other_functions(command.name, ["-f", flags["function"]])
    precision = flags["precision"] or command_name(BLAS_TYPES, command.dtype)
    if command.name == "rocblas-bench":
        flags = _as_matmul(flags)
    a, b, c, d = (flags[f"{matrix}_type"] or precision for matrix in "abcd")
    dtype, out_dtype = BLAS_TYPES[a], BLAS_TYPES[d]
    compute = flags["compute_type"] or compute_type(dtype)
    if compute == a and a in ("f16_r", "bf16_r"):
        command.warnings.append(f"--compute_type {compute} is run with sums in float32")
        compute = "f32_r"
    asks_for_tf32 = compute == "xf32_r" or (compute == "f32_r" and flags.get("math_mode") == 1)
    tf32 = dtype == "float32" and asks_for_tf32
    unusual_types = (
        ("b_type", b, b != a),
        ("c_type", c, c != d and flags["beta"]),
        ("compute_type", compute, compute != compute_type(dtype) and not tf32),
    )
    extras = [(flag, value) for flag, value, unusual in unusual_types if unusual]
    m, n, k = flags["sizem"], flags["sizen"], flags["sizek"]
    activation = flags.get("activation_type", "none")
    gemm = Gemm(
        direction="fwd",
        dtype=dtype,
        m=m,
        n=n,
        k=k,
        batch=flags["batch_count"],
        alpha=flags["alpha"],
        beta=flags["beta"],
        out_dtype="" if out_dtype == dtype else out_dtype,
        bias_dtype=BLAS_TYPES.get(flags["bias_type"], out_dtype) if flags.get("bias_vector") else "",
        activation="" if activation == "none" else activation,
        tf32=tf32,
        extras=(*extras, *_extra_features(flags)),
    ).laid_out(
        a=_strides(flags, "a", m, k, flags["transA"]),
        b=_strides(flags, "b", k, n, flags["transB"]),
        c=_strides(flags, "c", m, n),
        y=_strides(flags, "d", m, n),
    )
    _refuse_overlapping_results(gemm)
    return gemm


def _refuse_other_functions(program: str, tokens: Sequence[str]) -> None:
    """Works on tokens, since other functions have flags of their own which would be reported as unknown first."""
    for flag, function in pairwise(tokens):
        if flag in ("-f", "--function") and function not in _FUNCTIONS[program]:
            raise ParseError(
                f"{program} is known, but its function {function[:40]!r} is not supported; "
                f"farm runs {', '.join(_FUNCTIONS[program])}"
            )


def _as_matmul(flags: Flags) -> dict[str, Any]:
    """rocBLAS's flags under hipBLASLt's names, without those that the function ignores."""
    function = flags["function"]
    used = {**flags, "transA": flags["transposeA"], "transB": flags["transposeB"]}
    used["batch_count"] = (flags["batch"] or flags["batch_count"]) if "batched" in function else 1
    if "strided" not in function:
        used |= {f"stride_{matrix}": None for matrix in "abcd"}
    if not function.endswith("_ex"):
        used |= {f"{matrix}_type": None for matrix in ("a", "b", "c", "d", "compute")}
        used |= {"ldd": used["ldc"], "stride_d": used["stride_c"]}
    return used


def _extra_features(flags: Flags) -> list[tuple[str, str]]:
    features = [(name, str(flags[name])) for name in blas_flags.EXTRA_MODES if flags.get(name)]
    features += [(name, "") for name in blas_flags.EXTRA_SWITCHES if flags.get(name)]
    if flags.get("gradient") and flags["bias_vector"]:
        features.append(("bias_source", flags["bias_source"]))
    return features


def _strides(flags: Flags, matrix: str, rows: int, columns: int, transposed: bool = False) -> Shape:
    """Batch, row and column strides. What the line leaves out is packed."""
    length, count = (columns, rows) if transposed else (rows, columns)
    leading, step = flags[f"ld{matrix}"], flags[f"stride_{matrix}"]
    if leading is None:
        leading = length
    elif leading < length:
        raise ParseError(
            f"--ld{matrix} {leading} is too small: the leading dimension of {matrix.upper()} "
            f"must be at least {length}"
        )
    step = leading * count if step is None else step
    return (step, leading, 1) if transposed else (step, 1, leading)


def _refuse_overlapping_results(gemm: Gemm) -> None:
    if gemm.batch == 1:
        return
    step, _, leading = gemm.matrix("y").strides
    span = (gemm.n - 1) * leading + gemm.m
    interleaved = step >= gemm.m and (gemm.batch - 1) * step + gemm.m <= leading
    if step < span and not interleaved:
        raise ParseError(f"the results of a batch would overlap at stride {step}; use {span} or more")
