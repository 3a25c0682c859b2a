"""Writes a matrix product as a command of the plainest program that can say it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from registry.op import command_name, with_suffixes
from registry.tensors import Shape, TensorSpec

if TYPE_CHECKING:
    from registry.ops.gemm.signature import Gemm

DRIVER_COMMANDS = with_suffixes("gemm", "fp16", "bfp16")
# With the precision that each assumes.
BLAS_COMMANDS = {"rocblas-bench": "float32", "hipblaslt-bench": "float16"}
BLAS_TYPES = {
    "f16_r": "float16",
    "bf16_r": "bfloat16",
    "f32_r": "float32",
    "f64_r": "float64",
    "i8_r": "int8",
    "i32_r": "int32",
    "f8_r": "float8_e4m3fnuz",
    "bf8_r": "float8_e5m2fnuz",
}


def packed_strides(rows: int, columns: int, column_major: bool) -> Shape:
    """Batch, row and column strides."""
    return (rows * columns, 1, rows) if column_major else (rows * columns, columns, 1)


def compute_type(dtype: str) -> str:
    """The BLAS type that products of this dtype are normally summed in."""
    return {"float64": "f64_r", "int8": "i32_r"}.get(dtype, "f32_r")


def spell(gemm: Gemm) -> str:
    return _driver_line(gemm) or _blas_line(gemm)


def _is_packed(spec: TensorSpec, column_major: bool) -> bool:
    rows, columns = spec.shape[-2:]
    return spec.has_strides(packed_strides(rows, columns, column_major)[-len(spec.shape) :])


def _driver_line(gemm: Gemm) -> str | None:
    features = (gemm.out_dtype, gemm.bias_dtype, gemm.activation, gemm.tf32, gemm.extras)
    if any(features) or gemm.dtype not in DRIVER_COMMANDS.values() or gemm.c_strides != _c_as_y(gemm):
        return None
    a, b, y = map(gemm.matrix, "aby")
    if not all(_is_packed(spec, False) or _is_packed(spec, True) for spec in (a, b, y)):
        return None
    column_major = not _is_packed(y, False)
    name = command_name(DRIVER_COMMANDS, gemm.dtype)
    if gemm.direction == "fwd":
        words = [f"MIOpenDriver {name} -m {gemm.m} -n {gemm.n} -k {gemm.k}"]
    else:
        forw = 2 if gemm.direction == "bwd" else 3
        words = [f"iree-boo-driver {name} --a_w {gemm.m} --a_h {gemm.k} --b_w {gemm.n} -F {forw}"]
    settings = (
        ("-u", int(not _is_packed(a, column_major)), 0),
        ("-v", int(not _is_packed(b, column_major)), 0),
        ("-C", int(column_major), 0),
        ("-b", gemm.batch, 1),
        ("-A", gemm.alpha, 1),
        ("-B", gemm.beta, 0),
    )
    return " ".join(words + [f"{flag} {value}" for flag, value, default in settings if value != default])


def _c_as_y(gemm: Gemm) -> Shape:
    return gemm.y_strides if gemm.beta else ()


def _blas_line(gemm: Gemm) -> str:
    needs_lt = gemm.bias_dtype or gemm.activation or gemm.tf32 or gemm.extras
    function = "gemm_ex" if gemm.batch == 1 else "gemm_strided_batched_ex"
    words = ["hipblaslt-bench" if needs_lt else f"rocblas-bench -f {function}"]
    words.append(f"-m {gemm.m} -n {gemm.n} -k {gemm.k} --alpha {gemm.alpha} --beta {gemm.beta}")
    types = {}
    for letter, name in zip("abcd", "abcy" if gemm.beta else "abyy", strict=True):
        spec = gemm.matrix(name)
        (rows, columns), (down, across) = spec.shape[-2:], spec.strides[-2:]
        transposed = rows > 1 and down != 1
        if letter in "ab":
            words.append(f"--trans{'' if needs_lt else 'pose'}{letter.upper()} {'T' if transposed else 'N'}")
        words.append(f"--ld{letter} {down if transposed else across if columns > 1 else rows}")
        if gemm.batch > 1:
            words.append(f"--stride_{letter} {spec.strides[0]}")
        types[f"{letter}_type"] = command_name(BLAS_TYPES, spec.dtype)
    types["compute_type"] = "xf32_r" if gemm.tf32 else compute_type(gemm.dtype)
    if gemm.batch > 1:
        words.append(f"--batch_count {gemm.batch}")
    words += [f"--{flag} {value}".rstrip() for flag, value in (types | dict(gemm.extras)).items()]
    if gemm.bias_dtype:
        words.append(f"--bias_vector --bias_type {command_name(BLAS_TYPES, gemm.bias_dtype)}")
    if gemm.activation:
        words.append(f"--activation_type {gemm.activation}")
    return " ".join(words)
