"""Reads aiter's lines in a server's log. Each product is `x[M, K] @ w[N, K].T`."""

import re
from collections.abc import Mapping, Sequence

from farm.inputs.commands.finder import Finder
from farm.inputs.commands.prefixes import read_size
from farm.inputs.readers._base import MAY_BE_CUT, Hit, Reader, blas_hit, entry_of
from registry import Guess, ParseError
from registry.blas import MX, PER_TENSOR, PER_VECTOR, BlasCall, Scale
from registry.problems.keywords import DtypeReader, truth

_LOGGED = re.compile(r"\[aiter\].*?shape (?:is )?((?:B:\d+, )?M:\d+, N:\d+, K:\d+.*)")
read_dtype = DtypeReader()


class _Shapes(Reader):
    """This reader takes the shapes of products from aiter's log lines."""

    marks = ("[aiter]",)

    def __init__(self, path: str, finder: Finder) -> None:
        super().__init__(path, finder)
        self._logged: set[str] = set()

    def read(self, text: str) -> list[Hit]:
        if not (logged := _LOGGED.search(text)):
            return []
        fields = {name.lower(): value for name, value in re.findall(r"(\w+)[:=]'?([\w.]+)", logged[1])}
        tables = " ".join(re.findall(r"\w+\.csv", text))
        may_be_cut = self.lacks_line_end and not (tables or "bpreshuffle" in fields)
        with entry_of("aiter"):
            hit = product_hit(fields, tables, warnings=[MAY_BE_CUT] if may_be_cut else [])
        # Each worker logs a shape once, however often it is called.
        is_new = hit.cases[0].key not in self._logged
        self._logged.add(hit.cases[0].key)
        if is_new:
            return [hit]
        return [hit._replace(calls=0) if hit.warnings else Hit(())]


def product_hit(fields: Mapping[str, str], table: str, calls: int = 1, warnings: Sequence[str] = ()) -> Hit:
    """Returns the hit for one product, whose fields have aiter's names in lower case.

    Most tables have no dtype column, so the table's name gives the type.
    """
    stated, warned = fields.get("q_dtype_w") or fields.get("dtype"), list(warnings)
    scales: tuple[Scale | None, ...] = (None, None)
    if "a4w4" in table:
        dtype, scales = "float4_e2m1fn_x2", (MX, MX)
    elif "a8w8" in table:
        scales = (Scale(128, 128), Scale(1, 128)) if "blockscale" in table else (PER_VECTOR, PER_VECTOR)
        dtype = read_dtype(stated) if stated else "float8_e4m3fn"
        if not stated:
            warned.append(
                Guess("aiter does not say which 8-bit type this is; it is taken to be float8_e4m3fn")
            )
    elif stated or "bf16" in table:
        dtype = read_dtype(stated or "bf16")
    else:
        raise ParseError("no dtype column gives the type, nor does the file's name, as a8w8 or bf16 would")
    if not scales[0] and truth(fields.get("scaleab") or "0"):
        scales = (PER_TENSOR, PER_TENSOR)
        warned.append(Guess("aiter does not give the shape of the scales; each matrix is taken to have one"))
    if truth(fields.get("bpreshuffle") or "0") or "bpreshuffle" in table:
        warned.append(Guess("weights that aiter shuffles beforehand are run in their plain layout"))
    out_dtype = read_dtype(
        fields.get("outdtype") or fields.get("otype") or ("bf16" if "float8" in dtype or scales[0] else dtype)
    )
    m, n, k = (read_size(name.upper(), fields[name]) for name in "mnk")
    batch = read_size("B", fields.get("b") or "1")
    call = BlasCall(
        dtype=dtype,
        transposes="TN",
        sizes=(n, m, k),
        batch=batch if batch > 1 else None,
        out_dtype=out_dtype,
        bias_dtype=out_dtype if truth(fields.get("bias") or "0") else "",
        a_scale=scales[0],
        b_scale=scales[1],
        row_major=True,
    )
    return blas_hit(call, calls, warned)


READER = _Shapes
