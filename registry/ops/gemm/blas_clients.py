"""Reads a line of rocblas-bench or hipblaslt-bench as the call that the client would make."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from registry.blas import BlasCall, Scale
from registry.errors import ParseError
from registry.guesses import Guess
from registry.op import Command
from registry.ops.gemm import blas_flags
from registry.ops.gemm.blas import EXTRA_SWITCHES, cases_of, gemm_of
from registry.ops.gemm.blas_flags import HIPBLASLT, ROCBLAS, SCALES, TYPES
from registry.ops.gemm.signature import Gemm
from registry.signature import Signature

Flags = Mapping[str, Any]

FUNCTIONS = {
    ROCBLAS: [f"gemm{batch}{ex}" for batch in ("", "_batched", "_strided_batched") for ex in ("", "_ex")],
    HIPBLASLT: ["matmul"],
}
_ROCBLAS_LEADING, _ROCBLAS_STRIDE = 128, 128 * 128
_MOST_GROUPS = 1_024
_POINTERS = Guess("the matrices of a batch of pointers are taken to lie one after another")
_OWN_ORDER = re.compile(r"(?:-f \w+ )?-m \d+ -n \d+ -k \d+ --alpha \S+ --beta \S+ --trans(?:pose)?A . --lda ")


def parse(command: Command) -> Sequence[Signature]:
    """Returns the cases of a rocblas-bench or hipblaslt-bench command."""
    if own := _written_by_farm(command):
        return [own]
    return cases_of(call_of(command.name, command.tokens, command.warnings), command.warnings)


def _written_by_farm(command: Command) -> Gemm | None:
    """Returns the case whose `command()` is exactly this line, or None.

    Release 0.1 left out --any_stride, wrote f8_r for FNUZ, and kept one group. Its stored lines must
    keep their keys, so a line in exactly farm's spelling is taken as it stands.
    """
    if "--compute_type" not in command.tokens or not _OWN_ORDER.match(line := " ".join(command.tokens)):
        return None
    tokens = [word for word in _in_full(line).split() if word != "--grouped_gemm"]
    try:
        flags, call = blas_flags.read(command.name, tokens), call_of(command.name, tokens, [], as_called=True)
        features = [(name, str(flags[name])) for name in ("scaleA", "scaleB") if flags.get(name)]
        if "--grouped_gemm" in command.tokens:
            features.append(("grouped_gemm", ""))
        gemm = gemm_of(replace(call, a_scale=None, b_scale=None, features=(*call.features, *features)))
        return gemm if _in_full(gemm.command()) == f"{command.name} {_in_full(line)}" else None
    except (ParseError, KeyError, StopIteration):  # The line has a type that a gemm cannot have.
        return None


def _in_full(line: str) -> str:
    return line.replace("f8_r", "f8_fnuz_r").removesuffix(" --any_stride")


def call_of(program: str, tokens: Sequence[str], warnings: list[str], *, as_called: bool = False) -> BlasCall:
    """Returns the BLAS call that a client would make for these flags.

    If `as_called` is true, the flags record an application's call, so none of the client's adjustments apply.
    """
    for flag, function in pairwise(tokens):  # This comes first, since other functions have other flags.
        if flag in ("-f", "--function"):
            check_function(program, function)
    flags = blas_flags.read(program, tokens)
    check_function(program, flags["function"])
    flags["any_stride"] |= as_called
    if program == ROCBLAS:
        return _of_rocblas(flags, warnings, as_called)
    lists = blas_flags.repeated(tokens)
    if not flags["grouped_gemm"]:
        if differing := [name for name, values in lists.items() if len(set(values)) > 1]:
            warnings.append(f"--{differing[0]} is repeated without --grouped_gemm, so its first value counts")
        return _of_hipblaslt(flags | {name: values[0] for name, values in lists.items()}, warnings, as_called)
    count = max(map(len, lists.values()), default=1)
    if count > _MOST_GROUPS:
        raise ParseError(f"{count:,} groups are more than the limit of {_MOST_GROUPS:,}")
    # A shorter list gives its last value to every group, and `flags` has that already.
    full = {name: values for name, values in lists.items() if len(values) == count}
    group_flags = (flags | {name: values[index] for name, values in full.items()} for index in range(count))
    groups = tuple(_of_hipblaslt(group, warnings, as_called) for group in group_flags)
    return replace(groups[0], groups=groups)


def rocblas_function(name: str) -> list[str]:
    """Returns the client's flags for a function of the library, such as rocblas_sgemm_batched."""
    name = name.removeprefix("rocblas_").removesuffix("_64")
    letter, function = (name[0], name[1:]) if re.match("[hsdcz]ge", name) else ("", name)
    check_function(ROCBLAS, function)
    return ["-f", function, "-r", letter] if letter else ["-f", function]


def check_function(program: str, function: str) -> None:
    """Raises `ParseError` unless farm can run this function of the client."""
    if function not in FUNCTIONS[program]:
        raise ParseError(
            f"{program} is known, but its function {function[:40]!r} is not supported; "
            f"farm runs {', '.join(FUNCTIONS[program])}"
        )


def _of_rocblas(given: Flags, warnings: list[str], as_called: bool) -> BlasCall:
    flags, function, precision = dict(given), given["function"], given["precision"] or "f32_r"
    defaults = () if as_called else (("ld", _ROCBLAS_LEADING), ("stride_", _ROCBLAS_STRIDE))
    for kind, default in defaults:
        flags |= {kind + matrix: default for matrix in "abcd" if flags[kind + matrix] is None}
    if "strided" not in function:
        flags |= {f"stride_{matrix}": None for matrix in "abcd"}
    if "batched" not in function:
        flags["batch_count"] = 1
    elif "strided" not in function and flags["batch_count"] > 1:
        warnings.append(_POINTERS)
    if not function.endswith("_ex"):
        flags |= {f"{matrix}_type": None for matrix in ("a", "b", "c", "d", "compute")}
        flags |= {"ldd": flags["ldc"], "stride_d": flags["stride_c"]}
    elif precision in ("f16_r", "bf16_r") and flags["a_type"] in (None, precision):
        flags["compute_type"] = flags["compute_type"] or precision
    call = _product(flags, precision, flags["transposeA"] + flags["transposeB"])
    if flags["math_mode"] == 1 and call.dtype == "float32" and call.compute in ("", "f32_r"):
        call = replace(call, compute="xf32_r")
    return _raise_strides(call, given, "" if flags["any_stride"] else "cd", warnings)


def _of_hipblaslt(given: Flags, warnings: list[str], as_called: bool) -> BlasCall:
    flags = dict(given)
    if flags["batch_mode"]:  # The batch is an array of pointers.
        flags |= {f"stride_{matrix}": None for matrix in "abcd"}
        warnings += [_POINTERS] if flags["batch_count"] > 1 else []
    elif flags["any_stride"] and not as_called:
        flags |= {f"stride_{matrix}": flags[f"stride_{matrix}"] or 0 for matrix in "ab"}
    call = _product(flags, flags["precision"] or "f16_r", flags["transA"] + flags["transB"])
    features = [(name, "") for name in EXTRA_SWITCHES if flags[name] and name != "grouped_gemm"]
    if flags["gradient"] and flags["bias_vector"]:
        features.append(("bias_source", flags["bias_source"]))
    elif flags["bias_vector"] and flags["bias_stride"] and flags["batch_count"] > 1:
        features.append(("bias_stride", str(flags["bias_stride"])))
    for name, dtype in zip(blas_flags.INPUT_TYPES, (call.dtype, call.b_dtype), strict=True):
        features += [(name, flags[name])] if flags[name] and TYPES[flags[name]] != dtype else []
    features += [(name, str(flags[name])) for name in ("scaleA", "scaleB") if flags[name] not in SCALES]
    call = replace(
        call,
        bias_dtype=TYPES.get(flags["bias_type"], call.out_dtype) if flags["bias_vector"] else "",
        activation={"none": "", "silu": "swish"}.get(flags["activation_type"], flags["activation_type"]),
        a_scale=_scale(flags, "A"),
        b_scale=_scale(flags, "B"),
        features=tuple(features),
    )
    return _raise_strides(call, given, "" if flags["any_stride"] else "abcd", warnings)


def _scale(flags: Flags, matrix: str) -> Scale | None:
    scale = SCALES.get(flags[f"scale{matrix}"])
    block = sorted(flags[f"scale{matrix}Block{axis}Size"] for axis in ("Row", "Col"))
    # Some releases give the block apart from the mode. Its longer side lies along k.
    return scale._replace(outer=block[0], inner=block[1]) if scale and scale.inner and all(block) else scale


def _product(flags: Flags, precision: str, transposes: str) -> BlasCall:
    a, b, c, d = (TYPES[flags[f"{matrix}_type"] or precision] for matrix in "abcd")
    return BlasCall(
        dtype=a,
        transposes=transposes,
        sizes=(flags["sizem"], flags["sizen"], flags["sizek"]),
        leading=tuple(flags[f"ld{matrix}"] or 0 for matrix in "abcd"),
        batch=flags["batch_count"] if flags["batch_count"] > 1 else None,
        batch_strides=tuple(flags[f"stride_{matrix}"] for matrix in "abcd"),
        b_dtype=b,
        c_dtype=c,
        out_dtype=d,
        compute=flags["compute_type"] or "",
        alpha=flags["alpha"],
        beta=flags["beta"],
    )


def _raise_strides(call: BlasCall, given: Flags, matrices: str, warnings: list[str]) -> BlasCall:
    """Raises the batch strides of these matrices to at least their packed size, and warns if that changes the line."""
    for matrix in "abcd":
        if 0 < (given[f"ld{matrix}"] or 0) < call.stored(matrix)[0]:
            warnings.append(f"ld{matrix} is too small, and is raised to its least value as the client does")
    if not call.batch:
        return call
    packed, steps = (
        replace(call, batch_strides=(None,) * 4),
        dict(zip("abcd", call.batch_strides, strict=True)),
    )
    for matrix in matrices:
        if (step := steps[matrix]) is not None and step < packed.strides(matrix)[0]:
            steps[matrix] = None
            if matrix in "ab" or (given[f"stride_{matrix}"] or 0) > 0:
                warnings.append(
                    f"stride_{matrix} is raised to a whole matrix, as the client does; "
                    "add --any_stride to keep it as it is"
                )
    return replace(call, batch_strides=tuple(steps.values()))
