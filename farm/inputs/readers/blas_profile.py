"""Reads the profiles of rocBLAS and hipBLASLt.

Each line is a YAML mapping whose keys are the flags of the library's bench client.
"""

import re
from typing import Any

from farm.inputs.commands.prefixes import read_count
from farm.inputs.readers._base import Hit, Reader, blas_hit, entry_of
from registry import Guess, ParseError
from registry.guesses import default_taken
from registry.ops.gemm.blas_clients import call_of, rocblas_function
from registry.ops.gemm.blas_flags import HIPBLASLT, ROCBLAS, TABLES

_RENAMED = {
    ROCBLAS: {"transA": "transposeA", "transB": "transposeB", "batch": "batch_count"},
    HIPBLASLT: {},
}
_IRRELEVANT = re.compile(
    r"call_count|.*name|atomics_mode|.*_check|timing|category|api|threads|streams|devices|gpu_arch|pad|solution.*",
    re.I,
)
_FUNCTION = re.compile(r"""rocblas_function["']?\s*:|function["']?\s*:\s*["']?matmul\b""")


class _Profile(Reader):
    """This reader turns each YAML entry into one BLAS call with its count."""

    marks = ("rocblas_", "matmul")

    def read(self, text: str) -> list[Hit]:
        if not _FUNCTION.search(text):
            return []
        program = ROCBLAS if "rocblas_function" in text else HIPBLASLT
        with entry_of(f"{'rocBLAS' if program == ROCBLAS else 'hipBLASLt'} YAML"):
            pairs, warnings = _pairs(text), list[str]()
            flags, tokens = {flag.name for flag in TABLES[program].flags}, []
            for key, value in pairs:
                name = (
                    f"size{key.lower()}"
                    if key.lower() in ("m", "n", "k")
                    else _RENAMED[program].get(key, key)
                )
                if key == "rocblas_function":
                    tokens += rocblas_function(value)
                elif name in flags:
                    tokens += [f"--{name}", value]
                elif not _IRRELEVANT.fullmatch(key):
                    warnings.append(Guess(f"the key {key[:40]} of a YAML entry is not known, and is ignored"))
            if missing := [size for size in "mnk" if f"--size{size}" not in tokens]:
                raise KeyError(missing[0].upper())
            warnings += _guessed_factors(dict(pairs), program)
            calls = read_count(dict(pairs).get("call_count", "1"))
            return [blas_hit(call_of(program, tokens, warnings, as_called=True), calls, warnings)]


def _guessed_factors(entry: dict[str, str], program: str) -> list[Guess]:
    """Returns a guess for alpha and for beta, where a library's profile does not keep the call's value."""
    if "call_count" not in entry:  # A person wrote this entry for the bench client, so it means what it says.
        return []
    guesses = []
    for name in ("alpha", "beta"):
        if name not in entry:
            guesses.append(default_taken("the profile", name))
        elif program == ROCBLAS and re.fullmatch(r"2(?:\.0*)?", entry[name]):
            guesses.append(Guess(f"rocBLAS writes any {name} but 0, 1 and -1 as 2, so it is taken to be 2"))
    return guesses


def _pairs(text: str) -> list[tuple[str, str]]:
    """Returns the keys and values of an entry as text, including the keys that a grouped entry repeats.

    Values stay text because YAML would read a bare N as false.
    """
    import yaml

    try:
        mapping: Any = yaml.compose(text[text.index("{") : text.rindex("}") + 1], yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError):
        raise ParseError("an entry must be one whole { ... } on a line, without anchors") from None
    if not all(isinstance(node, yaml.ScalarNode) for pair in mapping.value for node in pair):
        raise ParseError("templates with lists of sizes are not supported; give an entry for each size")
    return [(key.value, value.value) for key, value in mapping.value]


READER = _Profile
