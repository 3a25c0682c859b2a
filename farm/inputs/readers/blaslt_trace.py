"""Reads the trace lines of cuBLASLt and hipBLASLt."""

import functools
import re
from collections import Counter

from farm.inputs.commands.finder import Finder
from farm.inputs.readers._base import MAY_BE_CUT, Hit, Reader, blas_hit, entry_of
from registry import ParseError
from registry.guesses import default_taken
from registry.ops.gemm.blas_clients import call_of
from registry.ops.gemm.blas_flags import HIPBLASLT

_MARK = re.compile(r"\[(cublasLt|HIPBLASLT)\]\[\w+\]\[Trace\]\[\w*[Mm]atmul\]")
_DESCRIPTOR = re.compile(r"\b(\w+?)[dD]esc=\[([^]]*)\]")
_FACTOR = re.compile(r"\b(alpha|beta)=(\S+)")
_WHOLE_BETA = re.compile(r"\bbeta=\S+ ")
_POINTER = re.compile(r"=0[xX]0*[1-9a-fA-F][0-9a-fA-F]*")
_TYPES = {
    "R_16F": "f16_r",
    "R_16BF": "bf16_r",
    "R_32F": "f32_r",
    "R_64F": "f64_r",
    "R_8I": "i8_r",
    "R_32I": "i32_r",
    "R_8F_E4M3": "f8_r",
    "R_8F_E5M2": "bf8_r",
    "R_8F_E4M3_FNUZ": "f8_fnuz_r",
    "R_8F_E5M2_FNUZ": "bf8_fnuz_r",
    "R_4F_E2M1": "f4_r",
}
_COMPUTE = {
    "16F": "f16_r",
    "32F": "f32_r",
    "64F": "f64_r",
    "32I": "i32_r",
    "32F_FAST_TF32": "xf32_r",
    "32XF": "xf32_r",
}
_SCALE_MODES = {"SCALAR": "1", "OUTER_VEC": "2", "VEC32_UE8M0": "3", "VEC16_UE4M3": "6"}
_LAYOUT = {"type", "rows", "cols", "ld", "batchcount", "batchstride", "stridedbatchoffset"}


class _Trace(Reader):
    """This reader turns each traced matmul into one BLAS call."""

    marks = ("][Trace][",)

    def __init__(self, path: str, finder: Finder) -> None:
        super().__init__(path, finder)
        self._awaited: Counter[str] = Counter()

    @property
    def wants_unmarked_lines(self) -> bool:
        return bool(self._awaited)

    def read(self, text: str) -> list[Hit]:
        if start := _MARK.search(text):
            with entry_of(f"{start[1]} trace"):
                hit, sizes = _hit(_POINTER.sub("=1", text[start.end() :]))
            if start[1] == "HIPBLASLT":
                self._awaited[sizes] += 1
            if self.lacks_line_end and not _WHOLE_BETA.search(text):
                hit = hit._replace(warnings=[*hit.warnings, MAY_BE_CUT])
            return [hit]
        # hipBLASLt can log one call twice: as a trace, and then as a command.
        command = re.search(r"-m (\d+) +-n (\d+) +-k (\d+)", text) if HIPBLASLT in text else None
        if command and self._awaited[sizes := " ".join(command.groups())]:
            self._awaited -= Counter([sizes])
            return [Hit(())]
        return []


@functools.lru_cache(maxsize=4096)
def _hit(text: str) -> tuple[Hit, str]:
    """Returns the hit for one trace line, and its sizes as the text "M N K"."""
    found = {
        name.lower(): {
            key.lower().replace("_", ""): value for key, value in re.findall(r"(\w+)=(\S+)", inside)
        }
        for name, inside in _DESCRIPTOR.findall(text)
    }
    if missing := [name for name in (*"abcd", "compute") if name not in found]:
        raise KeyError(f"{missing[0]}Desc")
    compute = found["compute"]
    flags: dict[str, str] = {}
    for name in "abcd":
        layout = found[name]
        if others := layout.keys() - _LAYOUT:
            raise ParseError(f"{min(others)}={layout[min(others)]} is not supported")
        flags |= {f"{name}_type": _known(_TYPES, layout["type"]), f"ld{name}": layout["ld"]}
        if stride := layout.get("batchstride") or layout.get("stridedbatchoffset"):
            flags[f"stride_{name}"] = stride
        elif "batchcount" in layout:
            flags[f"stride_{name}"] = "0"
    flags |= {f"trans{name}": compute.get(f"trans{name.lower()}", "N")[-1] for name in "AB"}
    sizes = found["d"]["rows"], found["d"]["cols"], found["a"]["cols" if flags["transA"] == "N" else "rows"]
    flags |= dict(zip(("sizem", "sizen", "sizek"), sizes, strict=True))
    flags |= {"batch_count": found["d"].get("batchcount", "1")} | _epilogue(compute) | _scales(compute)
    flags["compute_type"] = _known(_COMPUTE, compute["computetype"].removeprefix("COMPUTE_"))
    # Where alpha is a vector on the device, it is printed as 0.
    factors = {
        name: value
        for name, value in _FACTOR.findall(text)
        if value != "?" and (name, value) != ("alpha", "0")
    }
    warnings: list[str] = [
        default_taken("the trace", name) for name in ("alpha", "beta") if name not in factors
    ]
    flags |= factors
    call = call_of(
        HIPBLASLT,
        [word for name, value in flags.items() for word in (f"--{name}", value)],
        warnings,
        as_called=True,
    )
    return blas_hit(call, 1, warnings), " ".join(sizes)


def _epilogue(compute: dict[str, str]) -> dict[str, str]:
    stated, flags = compute.get("epilogue", "EPILOGUE_DEFAULT"), {}
    for word in stated.split("_")[1:]:
        if word == "BIAS":
            flags["bias_vector"] = "1"
            if (dtype := compute.get("biastype") or compute.get("biasdatatype")) in _TYPES:
                flags["bias_type"] = _TYPES[dtype]
        elif word in ("RELU", "GELU", "SWISH"):
            flags["activation_type"] = word.lower()
        elif word not in ("DEFAULT", "EXT"):
            raise ParseError(f"{stated} is valid, but not supported")
    return flags


def _scales(compute: dict[str, str]) -> dict[str, str]:
    def mode(name: str) -> str:
        stated = (
            compute.get(f"{name}scalemode", "SCALAR")
            .removeprefix("MATMUL_MATRIX_SCALE_")
            .removesuffix("_32F")
        )
        return _known(_SCALE_MODES, stated)

    return {f"scale{name.upper()}": mode(name) for name in "ab" if compute.get(f"{name}scalepointer") == "1"}


def _known(table: dict[str, str], word: str) -> str:
    if word not in table:
        raise ParseError(f"{word[:40]} is not supported")
    return table[word]


READER = _Trace
