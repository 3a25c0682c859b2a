"""The one place that decides which cases a BLAS call becomes, or why it cannot run."""

from collections.abc import Sequence
from dataclasses import replace

from registry.blas import PER_TENSOR, PER_VECTOR, BlasCall
from registry.catalog import ops
from registry.dtypes import BLAS_TYPES
from registry.errors import ParseError
from registry.guesses import Guess
from registry.ops.gemm.signature import Gemm, compute_type
from registry.signature import Signature

EXTRA_SWITCHES = (
    *("scaleC", "scaleD", "scaleAlpha_vector", "amaxScaleA", "amaxScaleB", "amaxD"),
    *("use_e", "gradient", "grouped_gemm", "swizzleA", "swizzleB"),
)
"""Features that a gemm case can hold though nothing runs it. Their order is part of its key."""
_HELD = ("scaleA", "scaleB", *EXTRA_SWITCHES, "bias_source")
_HELD_SCALES = {PER_TENSOR: "1", PER_VECTOR: "2"}
_SPELLINGS = {dtype: name for name, dtype in BLAS_TYPES.items()}
_GEMM_TYPES = (
    "int8",
    "int32",
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float16",
    "bfloat16",
    "float32",
    "float64",
)


def cases_of(call: BlasCall, warnings: list[str]) -> Sequence[Signature]:
    """Returns the cases of an op that claims the call through `from_blas`, or else the call's gemm case."""
    if all(0 in group.sizes for group in call.groups or [call]):
        raise ParseError("a size is 0, so there is no product to time")
    if call.compute in ("f16_r", "bf16_r") and BLAS_TYPES[call.compute] == call.dtype:
        warnings.append(Guess(f"--compute_type {call.compute} is run with sums in float32"))
        call = replace(call, compute="")
    for op in ops():
        if op.from_blas and (cases := op.from_blas(call)):
            return cases
    if lacking := _what_gemm_lacks(call):
        raise ParseError(f"{lacking} is valid, but not supported")
    gemm = gemm_of(call)
    if gemm.extras:
        flag = " ".join(gemm.extras[0]).rstrip()
        warnings.append(f"a product with --{flag} is listed, but will be reported as unsupported")
    return [gemm]


def _what_gemm_lacks(call: BlasCall) -> str | None:
    types = (call.dtype, call.b_dtype or call.dtype)
    product = f"{' x '.join(dict.fromkeys(types))} product"
    scales = [str(scale) for scale in dict.fromkeys((call.a_scale, call.b_scale)) if scale]
    if call.groups:
        return f"a grouped {product} of {len(call.groups)} groups"
    if any(dtype not in _GEMM_TYPES for dtype in types) or {call.a_scale, call.b_scale} - {
        None,
        *_HELD_SCALES,
    }:
        return f"a {product} with {' and '.join(scales) or 'no scales'}"
    for what, dtype in (("result", call.out_dtype), ("addend", call.c_dtype), ("bias", call.bias_dtype)):
        if dtype and dtype not in _GEMM_TYPES:
            return f"a product with a {dtype} {what}"
    if call.activation not in ("", "relu", "gelu", "swish"):
        return f"the activation {call.activation}"
    return next((f"--{flag} {value}".rstrip() for flag, value in call.features if flag not in _HELD), None)


def gemm_of(call: BlasCall) -> Gemm:
    """Returns the gemm case for a BLAS call."""
    dtype, out_dtype = call.dtype, call.out_dtype or call.dtype
    b, c, compute = call.b_dtype or dtype, call.c_dtype or out_dtype, call.compute or compute_type(dtype)
    tf32 = dtype == "float32" and compute == "xf32_r"
    extras = [("b_type", _SPELLINGS[b])] if b != dtype else []
    extras += [("c_type", _SPELLINGS[c])] if c != out_dtype and call.beta else []
    extras += [("compute_type", compute)] if compute != compute_type(dtype) and not tf32 else []
    scales = {"scaleA": call.a_scale, "scaleB": call.b_scale}
    features = {name: _HELD_SCALES[scale] for name, scale in scales.items() if scale} | dict(call.features)
    extras += [(name, features[name]) for name in _HELD if name in features]
    m, n, k = call.sizes
    gemm = Gemm(
        direction="fwd",
        dtype=dtype,
        m=m,
        n=n,
        k=k,
        batch=call.batch or 1,
        alpha=call.alpha,
        beta=call.beta,
        out_dtype="" if out_dtype == dtype else out_dtype,
        bias_dtype=call.bias_dtype,
        activation=call.activation,
        tf32=tf32,
        extras=tuple(extras),
    ).laid_out(*map(call.strides, "abcd"))
    _refuse_overlapping_results(gemm)
    return _transposed(gemm) if call.row_major else gemm


def _transposed(gemm: Gemm) -> Gemm:
    """Returns the row-major form of a product if MIOpenDriver's command can express it.

    No other command can spell a row-major result, and this one has no flags for further features.
    """
    other = gemm.of_matrices(*(gemm.matrix(name).transposed() for name in "bacy"))
    return other if other.command().startswith("MIOpenDriver") else gemm


def _refuse_overlapping_results(gemm: Gemm) -> None:
    if gemm.batch == 1:
        return
    step, _, leading = gemm.matrix("y").strides
    span = (gemm.n - 1) * leading + gemm.m
    interleaved = step >= gemm.m and (gemm.batch - 1) * step + gemm.m <= leading
    if step < span and not interleaved:
        raise ParseError(f"the results of a batch would overlap at stride {step}; use {span} or more")
