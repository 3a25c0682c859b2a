"""Indexing along the first dimension, as routing tokens to experts does.

`--mode` is `get`, `put` or `add`. In the modes `get` and `add`, `--skew` spreads the picks unevenly over the rows.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from registry.dtypes import COMMON_FLOATS
from registry.problems.built_in import BuiltIn, Size, require
from registry.problems.case import ProblemCase
from registry.problems.keywords import DtypeReader
from registry.problems.skew import Skew, skewed_picks
from registry.tensors import Tensor

_DTYPES = (*COMMON_FLOATS, "int32", "int64")


def inputs(
    rows: Size = 128,
    picks: Size = 128,
    width: Size = 1024,
    dtype: Annotated[Any, DtypeReader(*_DTYPES)] = "bfloat16",
    mode: Literal["get", "put", "add"] = "get",
    skew: Skew = 0.0,
) -> tuple[Any, ...]:
    """Returns the table, the index, the values to write if there are any, and whether they are added."""
    import torch

    require(mode != "put" or picks <= rows, "--mode put writes each row once, so --picks is at most --rows")
    require(mode != "put" or not skew, "--mode put writes each row once, so it takes no --skew")
    table, values = ((8 * torch.randn(count, width)).to(dtype) for count in (rows, picks))
    index = skewed_picks(rows, picks, skew) if skew else torch.randperm(max(rows, picks))[:picks] % rows
    return table, index, None if mode == "get" else values, mode == "add"


def take_rows(table: Tensor, index: Tensor, values: Tensor | None, accumulates: bool) -> Tensor | None:
    """table[index], or writing or adding to those rows in place"""
    if values is None:
        return table[index]
    table.index_put_((index,), values, accumulates)
    return None


def _from_call(values: Sequence[Any]) -> ProblemCase:
    table, indices = values[:2]
    is_one = type(indices) is tuple and len(indices) == 1 and "int" in indices[0].dtype
    require(is_one, "is supported with one recorded tensor of whole numbers as its index")
    mode = "get" if len(values) == 2 else "add" if values[3] is True else "put"
    sizes = {"rows": table.shape[0], "picks": indices[0].elements, "width": table.elements // table.shape[0]}
    return PROBLEM.case(**sizes, dtype=table.dtype, mode=mode)


PROBLEM = BuiltIn("take_rows", take_rows, inputs)
PROBLEM.runs_as(take_rows)

OP = PROBLEM.as_op(
    from_calls=dict.fromkeys(("aten::index", "aten::index_put", "aten::index_put_"), _from_call),
    examples=(
        "take_rows --rows 5 --picks 9 --width 4",
        "take_rows --rows 9 --picks 9 --width 1 --dtype int64 --mode put",
        "take_rows --rows 5 --picks 10 --width 4 --mode add",
    ),
)
