"""Reads the files of PyTorch's TunableOp, both of untuned products and of results."""

import re

from farm.inputs.commands.cut_lines import CUT_SHORT
from farm.inputs.readers._base import MAY_BE_CUT, Hit, Reader, blas_hit, entry_of
from registry import Guess, ParseError
from registry.blas import PER_TENSOR, PER_VECTOR, BlasCall
from registry.dtypes import PROFILER_NAMES
from registry.flags import natural

_MARK = re.compile(r'\b(\w+)TunableOp_(\w+)_([NT]{2}) *"?[,;\t]\s*"?(\w*)')
_TYPES = {name.removeprefix("c10::"): dtype for dtype, name in PROFILER_NAMES.items()} | {"tf32": "float32"}
_TYPE = re.compile(r"Float\d_[a-z0-9]+(?:_x2)?|[^_]+")
_SIZES = re.compile(
    r"[nt]{2}_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?(?:_rw_([01]))?(?:_bias_(\w+))?"
)
# Each family has a guess for what its lines leave out.
_FAMILIES = {
    "Gemm": [Guess("TunableOp does not record alpha and beta, so they are taken to be 1 and 0")],
    "GemmAndBias": [Guess("TunableOp does not record an activation, so the product is taken to have none")],
    "GemmStridedBatched": [
        Guess(
            "TunableOp does not record alpha, beta and batch strides, so they are taken to be 1, 0 and packed"
        )
    ],
    "ScaledGemm": [],
}
_NO_SCALES = Guess(
    "the TunableOp line does not give the scales and the bias; each matrix is taken to have one scale"
)


class _Products(Reader):
    """This reader turns each TunableOp line into one BLAS call."""

    marks = ("TunableOp_",)
    _has_leading_dimensions = False
    """This is true once a line has shown that the file's version of torch writes the `_ld_` part."""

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
            warnings, ldc = [*_FAMILIES[family]], leading[2]
            if family == "GemmStridedBatched" and not batch:
                raise ParseError(f"{problem[:60]!r} gives no batch; is the line cut short?")
            if family == "ScaledGemm" and bias is None:
                warnings.append(_NO_SCALES)
            if self.lacks_line_end and found.end() == len(text) and bias is None:
                # A whole ldc is at least m, and one that has lost a digit hardly ever is.
                if 0 < ldc < m or (not ldc and self._has_leading_dimensions):
                    raise ParseError(CUT_SHORT)
                warnings += [] if ldc else [MAY_BE_CUT]
            self._has_leading_dimensions |= bool(ldc)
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
            return [blas_hit(call, 1, warnings)]


def _dtype(name: str) -> str:
    if not (dtype := _TYPES.get(name) or _TYPES.get(name.lower())):
        raise ParseError(f"the type {name[:40]} is not supported")
    return dtype


READER = _Products
