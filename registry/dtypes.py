"""The one table of dtypes, by torch's names."""

from typing import NamedTuple


class DType(NamedTuple):
    bytes: int
    mantissa_bits: int | None
    """With the hidden bit. None for integers."""
    suffix: str | None = None
    """Of a driver's command name."""
    blas: str | None = None
    """As rocblas-bench and hipblaslt-bench spell it."""
    profiler: str | None = None
    scalar_type: int | None = None
    """Its number in c10, which traces use."""
    iree: str = ""
    """Its name in IREE's `HalElementType`."""


DTYPES = {
    "bool": DType(1, None, None, None, "bool", 11, "BOOL_8"),
    "uint8": DType(1, None, None, None, "unsigned char", 0, "UINT_8"),
    "int8": DType(1, None, "int8", "i8_r", "signed char", 1, "INT_8"),
    "int16": DType(2, None, None, None, "short int", 2, "INT_16"),
    "int32": DType(4, None, None, "i32_r", "int", 3, "INT_32"),
    "int64": DType(8, None, None, None, "long int", 4, "INT_64"),
    "float4_e2m1fn_x2": DType(1, None),  # two to a byte, which torch can neither cast nor compute with
    "float8_e4m3fn": DType(1, 4, profiler="c10::Float8_e4m3fn", scalar_type=24, iree="FLOAT_8_E4M3_FN"),
    "float8_e5m2": DType(1, 3, profiler="c10::Float8_e5m2", scalar_type=23, iree="FLOAT_8_E5M2"),
    "float8_e8m0fnu": DType(1, 1, profiler="c10::Float8_e8m0fnu", scalar_type=44, iree="FLOAT_8_E8M0_FNU"),
    "float8_e4m3fnuz": DType(1, 4, "fp8", "f8_r", "c10::Float8_e4m3fnuz", 26, iree="FLOAT_8_E4M3_FNUZ"),
    "float8_e5m2fnuz": DType(1, 3, "bfp8", "bf8_r", "c10::Float8_e5m2fnuz", 25, iree="FLOAT_8_E5M2_FNUZ"),
    "float16": DType(2, 11, "fp16", "f16_r", "c10::Half", 5, "FLOAT_16"),
    "bfloat16": DType(2, 8, "bfp16", "bf16_r", "c10::BFloat16", 15, "BFLOAT_16"),
    "float32": DType(4, 24, "fp32", "f32_r", "float", 6, "FLOAT_32"),
    "float64": DType(8, 53, "fp64", "f64_r", "double", 7, "FLOAT_64"),
}

HALVES = {"float16": "fp16", "bfloat16": "bf16"}
"""With their short names in torch's settings."""
COMMON_FLOATS = (*HALVES, "float32")
BLAS_FLOATS = (*COMMON_FLOATS, "float64")

UNIT_ROUNDOFF = {name: 2.0**-each.mantissa_bits for name, each in DTYPES.items() if each.mantissa_bits}
BY_SUFFIX = {each.suffix: name for name, each in DTYPES.items() if each.suffix}
BLAS_TYPES = {each.blas: name for name, each in DTYPES.items() if each.blas}
PROFILER_NAMES = {name: each.profiler for name, each in DTYPES.items() if each.profiler}
SCALAR_TYPES = {each.scalar_type: name for name, each in DTYPES.items() if each.scalar_type is not None}
