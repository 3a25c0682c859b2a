"""The flags of rocblas-bench and hipblaslt-bench."""

from collections.abc import Sequence
from typing import Any

from registry.blas import MX, NVFP4, PER_TENSOR, PER_VECTOR, Scale
from registry.dtypes import BLAS_TYPES
from registry.errors import ParseError
from registry.flags import Flag, FlagTable, boolean, natural, one_of, positive, real, steering
from registry.ops.gemm.blas import EXTRA_SWITCHES

ROCBLAS, HIPBLASLT = "rocblas-bench", "hipblaslt-bench"

# The 8-bit types of hipBLASLt are OCP's, unless they say otherwise. The client makes them FNUZ on gfx942 alone.
TYPES = BLAS_TYPES | {
    "f8_r": "float8_e4m3fn",
    "bf8_r": "float8_e5m2",
    "f8_fnuz_r": "float8_e4m3fnuz",
    "bf8_fnuz_r": "float8_e5m2fnuz",
    "f6_r": "float6_e2m3fn",
    "bf6_r": "float6_e3m2fn",
    "f4_r": "float4_e2m1fn_x2",
    "i4_r": "int4",
    "u8_r": "uint8",
    "u32_r": "uint32",
}
SCALES = {
    0: None,
    1: PER_TENSOR,
    2: PER_VECTOR,
    3: MX,
    4: MX._replace(inner=16),
    5: NVFP4._replace(inner=32),
    6: NVFP4,
    7: Scale(1, 32, "float8_e5m3"),
    8: Scale(1, 16, "float8_e5m3"),
}
PER_GROUP = (
    *(f"size{size}" for size in "mnk"),
    *(f"{kind}{matrix}" for kind in ("ld", "stride_") for matrix in "abcd"),
)
"""hipblaslt-bench keeps every value of these flags when they are repeated."""

_LETTERS = {"h": "f16_r", "s": "f32_r", "d": "f64_r"}
_COMPUTE_ALIASES = {"x": "xf32_r", "f32_fast_f16_r": "f32_f16_r", "f32_fast_bf16_r": "f32_bf16_r"}
_NARROW_COMPUTE = [
    f"f32_fast_{a}{b}{kind}_r" for a in ("f8", "bf8") for b in ("", "f8", "bf8") for kind in ("", "_fnuz")
]
_COMPLEX_TYPES = ("c", "z", "f16_c", "bf16_c", "f32_c", "f64_c", "i8_c", "i32_c")


def _data_type(text: str, *others: str) -> str:
    if text.lower() in _COMPLEX_TYPES:
        raise ParseError("complex types are known but not supported")
    return one_of(*TYPES, *others)(_LETTERS.get(text.lower(), text))


def _optional_type(text: str) -> str | None:
    """Loggers print these even where they are not used, and then under several names for none."""
    is_none = text.lower() in ("default", "invalid", "non-supported", "hipblaslt_datatype_invalid")
    return None if is_none else _data_type(text)


def _compute_type(text: str) -> str:
    word = text.lower().removeprefix("c_")
    if word in _NARROW_COMPUTE:
        return word
    return _data_type(_COMPUTE_ALIASES.get(word, word), "xf32_r", "f32_f16_r", "f32_bf16_r")


def _transpose(text: str) -> str:
    return "N" if one_of("n", "t", "c")(text) == "n" else "T"


def _switch(text: str) -> bool:
    return text.lower() == "true" or (text.lower() != "false" and boolean(text))


_SHARED = (
    *(Flag(size, f"size{size}", 128, natural) for size in "mnk"),
    Flag("", "alpha", 1.0, real),
    Flag("", "beta", 0.0, real),
    *(Flag("", name, None, natural) for name in PER_GROUP[3:]),
    *(Flag("", f"{matrix}_type", None, _data_type) for matrix in "abcd"),
    Flag("r", "precision", None, _data_type),
    Flag("", "compute_type", None, _compute_type),
    Flag("", "batch_count", 1, positive),
    Flag("", "any_stride", False, _switch),
    *steering("iters", "j cold_iters", "solution_index", "initialization", "device", "workspace"),
    # Only complex types, which are refused, have imaginary parts.
    *steering("alphai", "betai", "function_filter", "name_filter", "v norm_check", "workspace_size"),
)
_STEERING_SWITCHES = (
    *("log_function_name", "log_datatype", "print_kernel_info", "flush", "use_gpu_timer", "use_user_args"),
    *("c_equal_d", "c_noalias_d", "outofplace", "atomics_allowed", "atomics_not_allowed"),
    *("HMM", "dump_matrix", "ulp", "adaptive", "fortran", "z"),
)
_ADAPTIVE = (
    *("warmup_time", "sample_time", "measure_time", "max_measure_time", "min_iters", "max_iters"),
    *("noise_threshold", "stability_threshold", "stability_window", "stability_interval"),
)
BLOCK_SIZES = tuple(f"scale{matrix}Block{axis}Size" for matrix in "AB" for axis in ("Row", "Col"))
INPUT_TYPES = ("compute_input_typeA", "compute_input_typeB")

TABLES = {
    ROCBLAS: FlagTable(
        *_SHARED,
        Flag("f", "function", "gemm", str),
        *(Flag("", f"transpose{matrix}", "N", _transpose) for matrix in "AB"),
        Flag("", "math_mode", 0, one_of(0, 1)),
        *steering("algo", "flags", "flush_batch_count", "flush_memory_size", "use_hipblaslt", "api", "test"),
        *steering("parallel_devices", "init", "composite_compute_type", *_STEERING_SWITCHES),
        # These flags belong to other functions, and a product ignores them.
        *steering("kl", "ku", "incx", "incy", "stride_x", "stride_y", "side", "uplo", "diag", "geam_ex_op"),
    ),
    HIPBLASLT: FlagTable(
        *_SHARED,
        Flag("f", "function", "matmul", str),
        *(Flag("", f"trans{matrix}", "N", _transpose) for matrix in "AB"),
        *(Flag("", name, False, _switch) for name in ("bias_vector", *EXTRA_SWITCHES)),
        *(Flag("", name, 0, natural) for name in ("scaleA", "scaleB", "bias_stride", *BLOCK_SIZES)),
        *(Flag("", name, None, _optional_type) for name in ("bias_type", *INPUT_TYPES)),
        Flag("", "batch_mode", 0, one_of(0, 1)),
        Flag("", "bias_source", "d", one_of("a", "b", "d")),
        Flag(
            "", "activation_type", "none", one_of("none", "relu", "gelu", "swish", "silu", "clamp", "sigmoid")
        ),
        *steering("api_method", "algo_method", "rotating", "requested_solution", "splitk", "wgm", "lde"),
        *steering("skip_slow_solution_ratio", "scale_type", "aux_type", "stride_e", "int4_encoding"),
        *steering("activation_arg0", "activation_arg1", "activation_arg2", "sm_count_target", "pointer_mode"),
        *steering("cotenant-cus", "cotenant-max-occupancy", "streamk_tile_scheduling"),
        *steering("hybrid_assignment_policy", "uniform_summation_order"),
        *steering(*(f"adaptive_{name}" for name in _ADAPTIVE), *_STEERING_SWITCHES),
    ),
}

# Whether these take a value depends on the program and its version.
_SWITCHES = ("verify", "bias_vector", "any_stride", "scaleA", "scaleB", *EXTRA_SWITCHES, *_STEERING_SWITCHES)
_VALUE_OPTIONAL = {"-v", *(f"--{name}" for name in _SWITCHES)}
_OLD_SPELLINGS = {"--batch": "--batch_count"}
_LISTED = {f"--{name}": name for name in PER_GROUP} | {f"-{size}": f"size{size}" for size in "mnk"}


def read(program: str, tokens: Sequence[str]) -> dict[str, Any]:
    """Returns every flag's last value or default, by long name."""
    filled = []
    for token, following in zip(tokens, [*tokens[1:], "-"], strict=False):
        filled.append(_OLD_SPELLINGS.get(token, token))
        if token in _VALUE_OPTIONAL and following.startswith("-"):
            filled.append("1")
    return TABLES[program].defaults | TABLES[program].read(filled)


def repeated(tokens: Sequence[str]) -> dict[str, list[int]]:
    """Returns all values of every size or stride that hipblaslt-bench is given more than once."""
    values: dict[str, list[str]] = {}
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        spelling, equals, text = token.partition("=")
        if spelling in _LISTED:
            values.setdefault(_LISTED[spelling], []).append(text if equals else following)
    return {name: list(map(natural, texts)) for name, texts in values.items() if len(texts) > 1}
