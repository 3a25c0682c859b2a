"""Reads the files of PyTorch's TunableOp, both of untuned products and of results."""

import re

from farm.inputs.readers._base import Hit, Reader, blas_hit, entry_of
from registry import ParseError
from registry.blas import PER_TENSOR, PER_VECTOR, BlasCall
from registry.dtypes import PROFILER_NAMES
from registry.flags import natural

_MARK = re.compile(r'\b(\w+)TunableOp_(\w+)_([NT]{2})"?[,;\t]\s*"?(\w*)')
_TYPES = {name.removeprefix("c10::"): dtype for dtype, name in PROFILER_NAMES.items()} | {"tf32": "float32"}
_TYPE = re.compile(r"Float\d_[a-z0-9]+(?:_x2)?|[^_]+")
_SIZES = re.compile(
    r"[nt]{2}_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?(?:_rw_([01]))?(?:_bias_(\w+))?"
)
_FAMILIES = ("Gemm", "GemmAndBias", "GemmStridedBatched", "ScaledGemm")


class _Products(Reader):
    """This reader turns each TunableOp line into one BLAS call."""

    marks = ("TunableOp_",)

    def read(self, text: str) -> list[Hit]:
        if not (found := _MARK.search(text)):
            return []
        family, types, transposes, problem = found.groups()
        with entry_of("TunableOp"):
            if family not in _FAMILIES:
                raise ParseError(f"{family[:40]}TunableOp is not supported")
            if not (sizes := _SIZES.fullmatch(problem)):
                raise ParseError(
                    f"{problem[:60]!r} is not like tn_96_40_56_ld_56_56_96; is the line cut short?"
                )
            m, n, k, batch, *leading = (natural(digits or "0") for digits in sizes.groups()[:7])
            dtypes, (by_row, bias) = list(map(_dtype, _TYPE.findall(types))), sizes.groups()[7:]
            scale = (PER_VECTOR if by_row == "1" else PER_TENSOR) if family == "ScaledGemm" else None
            if family == "GemmAndBias":
                bias_dtype = dtypes[0]
            elif bias in (None, "None"):
                bias_dtype = ""
            else:
                bias_dtype = _dtype(bias)
            call = BlasCall(
                dtype=dtypes[0],
                b_dtype=dtypes[min(1, len(dtypes) - 1)],
                out_dtype=dtypes[-1],
                transposes=transposes,
                sizes=(m, n, k),
                leading=tuple(leading),
                batch=batch if batch > 1 else None,
                compute="xf32_r" if types == "tf32" else "",
                bias_dtype=bias_dtype,
                a_scale=scale,
                b_scale=scale,
            )
            return [blas_hit(call)]


def _dtype(name: str) -> str:
    if not (dtype := _TYPES.get(name) or _TYPES.get(name.lower())):
        raise ParseError(f"the type {name[:40]} is not supported")
    return dtype


READER = _Products
