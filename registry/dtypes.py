"""The one table of dtypes, by torch's names."""

from typing import NamedTuple


class DType(NamedTuple):
    """A DType holds the size and precision of a data type, and the names that other tools use for it."""

    bytes: int
    mantissa_bits: int | None
    """The count includes the hidden bit. It is None for integers."""
    suffix: str | None = None
    """The suffix that selects this type in a driver's command name."""
    blas: str | None = None
    """Its name in rocblas-bench and hipblaslt-bench."""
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
    "float4_e2m1fn_x2": DType(
        1, None
    ),  # A byte holds two. Torch can neither cast them nor compute with them.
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
"""The 16-bit float types, with their short names in torch's settings."""
COMMON_FLOATS = (*HALVES, "float32")
BLAS_FLOATS = (*COMMON_FLOATS, "float64")

UNIT_ROUNDOFF = {name: 2.0**-dtype.mantissa_bits for name, dtype in DTYPES.items() if dtype.mantissa_bits}
BY_SUFFIX = {dtype.suffix: name for name, dtype in DTYPES.items() if dtype.suffix}
BLAS_TYPES = {dtype.blas: name for name, dtype in DTYPES.items() if dtype.blas}
PROFILER_NAMES = {name: dtype.profiler for name, dtype in DTYPES.items() if dtype.profiler}
SCALAR_TYPES = {dtype.scalar_type: name for name, dtype in DTYPES.items() if dtype.scalar_type is not None}
