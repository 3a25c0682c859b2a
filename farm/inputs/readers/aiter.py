"""Reads aiter's tables of shapes, and its lines in a server's log. Each product is `x[M, K] @ w[N, K].T`."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from farm.inputs.commands.finder import Finder
from farm.inputs.readers._base import Hit, Reader, blas_hit, entry_of
from farm.inputs.readers.table import cells_of
from registry import ParseError, parse_command
from registry.blas import MX, PER_VECTOR, BlasCall, Scale
from registry.flags import natural
from registry.problems.keywords import DtypeReader, truth

_LOGGED = re.compile(r"\[aiter\].*?shape (?:is )?((?:B:\d+, )?M:\d+, N:\d+, K:\d+.*)")
_TITLE = re.compile(r'([,;\t]) *"?(?i:[mnk]|topk|expert)\b')
_LAYER = ("token", "model_dim", "inter_dim", "expert", "topk")
_dtype = DtypeReader()


class _Shapes(Reader):
    """This reader takes the shapes of products and MoE layers from aiter's tables and log lines."""

    marks = ("[aiter]",)

    def __init__(self, path: str, finder: Finder) -> None:
        super().__init__(path, finder)
        self._titles: list[str] = []
        self._delimiter = ","
        self._logged: set[str] = set()

    @property
    def wants_unmarked_lines(self) -> bool:
        return bool(self._titles)

    def note(self, text: str) -> bool:
        if len(text) < 2000 and (found := _TITLE.search(text)):
            titles = [cell.upper() if len(cell) == 1 else cell.lower() for cell in cells_of(text, found[1])]
            if {"M", "N", "K"} <= {*titles} or {*_LAYER} <= {*titles}:
                self._titles, self._delimiter = titles, found[1]
                return True
        return False

    def read(self, text: str) -> list[Hit]:
        with entry_of("aiter"):
            if logged := _LOGGED.search(text):
                fields = dict(re.findall(r"(\w+)[:=]'?([\w.]+)", logged[1]))
                hit = _product(fields, " ".join(re.findall(r"\w+\.csv", text)))
                # Each worker logs a shape once, however often it is called.
                is_new = hit.cases[0].key not in self._logged
                self._logged.add(hit.cases[0].key)
                return [hit if is_new else Hit(())]
            cells = cells_of(text.replace("\0", ""), self._delimiter) if self._titles else []
            leading = cells if len(cells) == len(self._titles) else cells[:4]
            if not any(cell.isdigit() for cell in leading) or " -" in cells[0]:
                return []
            fields = dict(zip(self._titles, cells, strict=False))
            return [_layer(fields) if "topk" in self._titles else _product(fields, PurePath(self.path).name)]


def _product(fields: Mapping[str, str], table: str) -> Hit:
    """Returns the hit for one product. Most tables have no dtype column, so the table's name gives the type."""
    stated, warnings = fields.get("q_dtype_w") or fields.get("dtype"), []
    scales: tuple[Scale | None, ...] = (None, None)
    if "a4w4" in table:
        dtype, scales = "float4_e2m1fn_x2", (MX, MX)
    elif "a8w8" in table:
        scales = (Scale(128, 128), Scale(1, 128)) if "blockscale" in table else (PER_VECTOR, PER_VECTOR)
        dtype = _dtype(stated) if stated else "float8_e4m3fn"
        if not stated:
            warnings.append("aiter does not say which 8-bit type this is; it is taken to be float8_e4m3fn")
    elif stated or "bf16" in table:
        dtype = _dtype(stated or "bf16")
    else:
        raise ParseError("no dtype column gives the type, nor does the file's name, as a8w8 or bf16 would")
    if truth(fields.get("bpreshuffle") or "0") or "bpreshuffle" in table:
        warnings.append("weights that aiter shuffles beforehand are run in their plain layout")
    out_dtype = _dtype(
        fields.get("outdtype") or fields.get("otype") or ("bf16" if "float8" in dtype or scales[0] else dtype)
    )
    batch = natural(fields.get("B", "1"))
    call = BlasCall(
        dtype=dtype,
        transposes="TN",
        sizes=(natural(fields["N"]), natural(fields["M"]), natural(fields["K"])),
        batch=batch if batch > 1 else None,
        out_dtype=out_dtype,
        bias_dtype=out_dtype if truth(fields.get("bias") or "0") else "",
        a_scale=scales[0],
        b_scale=scales[1],
        row_major=True,
    )
    return blas_hit(call, 1, warnings)


def _layer(fields: Mapping[str, str]) -> Hit:
    dtype = _dtype(fields.get("dtype", "bf16"))
    is_plain = fields.get("q_type", "No").endswith("No") and fields.get("act_type", "Silu").endswith("Silu")
    if not (is_plain and truth(fields.get("use_g1u1", "1"))):
        raise ParseError("a MoE layer that is quantized, or has no SwiGLU, is valid but not supported")
    names = ("tokens", "hidden", "intermediate", "experts", "top_k")
    flags = " ".join(f"--{name} {natural(fields[title])}" for name, title in zip(names, _LAYER, strict=True))
    return Hit((), cases=parse_command(f"routed_moe {flags} --dtype {dtype}"))


READER = _Shapes
