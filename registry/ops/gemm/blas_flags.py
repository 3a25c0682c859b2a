"""The flags of rocblas-bench and hipblaslt-bench."""

from collections.abc import Sequence
from typing import Any

from registry.dtypes import BLAS_TYPES
from registry.errors import ParseError
from registry.flags import Flag, FlagTable, boolean, natural, one_of, positive, real, steering

_TYPE_ALIASES = {"h": "f16_r", "s": "f32_r", "d": "f64_r", "f8_fnuz_r": "f8_r", "bf8_fnuz_r": "bf8_r"}
_COMPLEX_TYPES = ("c", "z", "f16_c", "bf16_c", "f32_c", "f64_c")


def _data_type(text: str, *others: str) -> str:
    if text.lower() in _COMPLEX_TYPES:
        raise ParseError("complex types are known but not supported")
    return one_of(*BLAS_TYPES, *others)(_TYPE_ALIASES.get(text.lower(), text))


def _compute_type(text: str) -> str:
    word = text.lower().removeprefix("c_")
    return _data_type("xf32_r" if word == "x" else word, "xf32_r", "f32_f16_r", "f32_bf16_r")


def _transposed(text: str) -> bool:
    return one_of("n", "t", "c")(text) != "n"


_SHARED = (
    *(Flag(size, f"size{size}", 128, positive) for size in "mnk"),
    Flag("", "alpha", 1.0, real),
    Flag("", "beta", 0.0, real),
    *(Flag("", f"ld{matrix}", None, natural) for matrix in "abcd"),
    *(Flag("", f"stride_{matrix}", None, natural) for matrix in "abcd"),
    *(Flag("", f"{matrix}_type", None, _data_type) for matrix in "abcd"),
    Flag("r", "precision", None, _data_type),
    Flag("", "compute_type", None, _compute_type),
    Flag("", "batch_count", 1, positive),
    *steering("iters", "j cold_iters", "solution_index", "initialization", "device", "workspace"),
    *steering("function_filter"),
)

# hipBLASLt's features that change the problem in ways that farm has no reference for.
EXTRA_SWITCHES = (
    *("scaleC", "scaleD", "scaleAlpha_vector", "amaxScaleA", "amaxScaleB", "amaxD"),
    *("use_e", "gradient", "grouped_gemm", "swizzleA", "swizzleB"),
)
EXTRA_MODES = ("scaleA", "scaleB")
_STEERING_SWITCHES = (
    *("log_function_name", "log_datatype", "print_kernel_info", "flush", "use_gpu_timer", "use_user_args"),
    *("any_stride", "c_equal_d", "c_noalias_d", "outofplace", "atomics_allowed", "atomics_not_allowed"),
)

_TABLES = {
    "rocblas-bench": FlagTable(
        *_SHARED,
        Flag("f", "function", "gemm", str),
        *(Flag("", f"transpose{matrix}", False, _transposed) for matrix in "AB"),
        Flag("", "batch", None, positive),
        Flag("", "math_mode", 0, one_of(0, 1)),
        *steering("v norm_check", "algo", "flags", "workspace_size", "flush_batch_count"),
        *steering("flush_memory_size", *_STEERING_SWITCHES),
    ),
    "hipblaslt-bench": FlagTable(
        *_SHARED,
        Flag("f", "function", "matmul", str),
        *(Flag("", f"trans{matrix}", False, _transposed) for matrix in "AB"),
        *(Flag("", name, False, boolean) for name in ("bias_vector", *EXTRA_SWITCHES)),
        *(Flag("", name, 0, natural) for name in EXTRA_MODES),
        Flag("", "bias_type", "default", lambda text: _data_type(text, "default")),
        Flag("", "bias_source", "d", one_of("a", "b", "d")),
        Flag("", "activation_type", "none", one_of("none", "relu", "gelu", "swish")),
        *steering("v norm_check", "api_method", "algo_method", "rotating", "requested_solution", "splitk"),
        *steering("wgm", "skip_slow_solution_ratio", "scale_type", "aux_type", "lde", "stride_e"),
        *steering("activation_arg1", "activation_arg2", *_STEERING_SWITCHES),
    ),
}

# Whether these take a value depends on the program and its version.
_VALUE_OPTIONAL = {"-v"} | {
    f"--{name}" for name in ("verify", "bias_vector", *EXTRA_SWITCHES, *EXTRA_MODES, *_STEERING_SWITCHES)
}


def read(program: str, tokens: Sequence[str]) -> dict[str, Any]:
    """Every flag's value or default, by long name."""
    filled = []
    for token, following in zip(tokens, [*tokens[1:], "-"], strict=False):
        filled.append(token)
        if token in _VALUE_OPTIONAL and following.startswith("-"):
            filled.append("1")
    return _TABLES[program].defaults | _TABLES[program].read(filled)
