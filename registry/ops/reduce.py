"""Reductions over any set of dimensions.

It gives `alpha * result + beta * old`, and keeps the reduced dimensions with size 1. With `-I 1`, min, max and max
of abs also return indices, which count in row-major order over the reduced dimensions. Any tied index passes. `-C 6`
accumulates in float64, and an accumulator that is narrower than float32 runs as float32.

A product or an index over dimensions that are not adjacent includes a timed copy. On a CPU, a norm of over 2^17
terms is an elementwise step and a sum. 8-bit floats are unsupported, and integers have only the unscaled min, max
and max of abs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from registry.dtypes import COMMON_FLOATS, HALVES
from registry.errors import ParseError, Unsupported
from registry.flags import Flag, FlagTable, boolean, natural, one_of, positive, real, steering
from registry.guesses import Guess
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.op import Command, Op, command_name, with_suffixes
from registry.ops import _common
from registry.signature import Signature
from registry.target import Target
from registry.tensors import Shape, Tensor, TensorSpec

COMMANDS = with_suffixes("reduce", "fp16", "bfp16", "fp64", "int8", "fp8", "bfp8")
COMMANDS |= {"reducefp": "float32", "reduceint": "int32"}
MODES = ("sum", "prod", "min", "max", "absmax", "mean", "norm1", "norm2")

_SELECTIONS = ("min", "max", "absmax")
_ACCUMULATORS = {0: "float16", 1: "float32", 2: "int32", 3: "int8", 5: "bfloat16", 6: "float64"}
# A product has about this many factors other than 1 and -1, so that it stays in range at any length.
_NON_UNIT_FACTORS = 64
# The CPU's norm kernel keeps one running sum, which drifts over longer rows. Its `sum` does not.
_LONGEST_RUNNING_SUM = 1 << 17


def _list_of(convert: Callable[[str], int]) -> Callable[[str], Shape]:
    return lambda text: tuple(map(convert, text.split(",")))


FLAGS = FlagTable(
    Flag("D", "DimLengths", (100, 60, 16, 240), _list_of(positive)),
    Flag("R", "DimsToReduce", (0, 2), _list_of(natural)),
    Flag("O", "ReduceOp", 0, one_of(*range(len(MODES)))),
    Flag("I", "IndicesUsed", False, boolean),
    Flag("C", "CompType", 1, one_of(*_ACCUMULATORS)),
    Flag("N", "NanPropagation", False, boolean),  # Inputs hold no NaN.
    Flag("A", "alpha", 1.0, real),
    Flag("B", "beta", 0.0, real),
    _common.FORWARD_ONLY,
    *steering("o dump_output", "d in_data"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reduce(Signature):
    """A Reduce is the signature of `fwd(x[, old])`, which gives `alpha * result + beta * old`.

    Reduced dimensions are kept with size 1.
    """

    op: str = "reduce"
    shape: Shape
    dims: Shape
    mode: str
    indices: bool = False
    """Also returns where each result was found, counted in row-major order over `dims`."""
    in_float64: bool = False
    """Narrower data is accumulated in float64."""
    alpha: float = 1.0
    beta: float = 0.0

    @property
    def terms(self) -> int:
        return math.prod(self.shape[dim] for dim in self.dims)

    @property
    def reduced_shape(self) -> Shape:
        return tuple(1 if dim in self.dims else size for dim, size in enumerate(self.shape))

    def inputs(self) -> tuple[TensorSpec, ...]:
        reach = {"int8": 127.0, "int32": 2.0**30}.get(self.dtype, 1.0)
        x = TensorSpec("x", self.shape, self.dtype, values=(-reach, reach))
        size = self.terms**-0.5 if self.mode == "mean" else 1.0  # A larger `old` would hide errors.
        old = TensorSpec("old", self.reduced_shape, self.dtype, values=(-size, size))
        return (x, old) if self.beta else (x,)

    def outputs(self) -> tuple[TensorSpec, ...]:
        terms = 1 if self.mode in _SELECTIONS or self.in_float64 else self.terms
        y = TensorSpec("y", self.reduced_shape, self.dtype, reduction=terms)
        return (y, TensorSpec("indices", self.reduced_shape, "int32")) if self.indices else (y,)

    def flops(self) -> int:
        return (2 if self.mode in ("absmax", "norm1", "norm2") else 1) * math.prod(self.shape)

    def command(self) -> str:
        shape, dims = (",".join(map(str, numbers)) for numbers in (self.shape, self.dims))
        words = [f"MIOpenDriver {command_name(COMMANDS, self.dtype)} -D {shape} -R {dims}"]
        words.append(f"-O {MODES.index(self.mode)}")
        if self.indices:
            words.append("-I 1")
        if self.in_float64:
            words.append("-C 6")
        if (self.alpha, self.beta) != (1, 0):
            words.append(f"-A {self.alpha} -B {self.beta}")
        return " ".join(words)


def parse(command: Command) -> list[Reduce]:
    """Returns the case of a `reduce` command."""
    shape, dims, mode = command["DimLengths"], command["DimsToReduce"], MODES[command["ReduceOp"]]
    if max(dims) >= len(shape):
        raise ParseError(f"-R names dimension {max(dims)}, but those of -D are 0 to {len(shape) - 1}")
    if len(set(dims)) < len(dims):
        raise ParseError("-R names a dimension twice")
    accumulates = mode not in _SELECTIONS and command.dtype in COMMON_FLOATS
    accumulator = _ACCUMULATORS[command["CompType"]]
    if accumulates and accumulator not in ("float32", "float64"):
        command.warnings.append(
            Guess(f"-C {command['CompType']} ({accumulator}) is run with a float32 accumulator")
        )
    reduce = Reduce(
        direction="fwd",
        dtype=command.dtype,
        shape=shape,
        dims=tuple(sorted(dims)),
        mode=mode,
        indices=command["IndicesUsed"] and mode in _SELECTIONS,
        in_float64=accumulates and accumulator == "float64",
        alpha=command["alpha"],
        beta=command["beta"],
    )
    if reduce.indices and reduce.terms > 2**31:
        raise ParseError(f"-I 1 gives int32 indices, which cannot count {reduce.terms} elements")
    return [reduce]


def _as_rows(reduce: Reduce, x: Tensor) -> Tensor:
    """Returns the input as a matrix with one row of terms per result."""
    kept = [dim for dim in range(x.dim()) if dim not in reduce.dims]
    rows = x.permute(*kept, *reduce.dims).flatten(len(kept))
    return rows.reshape(-1, rows.shape[-1])


def _scores(reduce: Reduce, x: Tensor) -> Tensor:
    """Returns rows in which the selected element is the largest."""
    rows = _as_rows(reduce, x.double())
    return -rows if reduce.mode == "min" else rows.abs() if reduce.mode == "absmax" else rows


def reference(reduce: Reduce, x: Tensor, old: Tensor | None = None) -> tuple[Tensor, ...]:
    """Returns the reduction in float64, and the indices if the case asks for them."""
    indices = []
    if reduce.mode in _SELECTIONS:
        best, found = _scores(reduce, x).max(1)
        result = -best if reduce.mode == "min" else best
        indices = [found.view(reduce.reduced_shape)] if reduce.indices else []
    else:
        formulas: dict[str, Callable[[Tensor], Tensor]] = {
            "sum": lambda rows: rows.sum(1),
            "prod": lambda rows: rows.prod(1),
            "mean": lambda rows: rows.sum(1) / reduce.terms,
            "norm1": lambda rows: rows.abs().sum(1),
            "norm2": lambda rows: (rows * rows).sum(1).sqrt(),
        }
        result = formulas[reduce.mode](_as_rows(reduce, x.double()))
    y = reduce.alpha * result.view(reduce.reduced_shape)
    return (y if old is None else y + reduce.beta * old, *indices)


def settle_ties(
    reduce: Reduce, inputs: Sequence[Tensor], outputs: Sequence[Tensor], expected: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Accepts the kernel's indices where they point at one of several equal elements."""
    if not reduce.indices:
        return expected
    scores = _scores(reduce, inputs[0])
    first = expected[1].reshape(-1, 1)
    chosen = outputs[1].reshape(-1, 1).long().clamp(0, reduce.terms - 1)
    settled = chosen.where(scores.gather(1, chosen) == scores.gather(1, first), first)
    return expected[0], settled.view(reduce.reduced_shape)


def prepare(reduce: Reduce, x: Tensor, old: Tensor | None = None) -> None:
    """Redraws floats, because long uniform rows would all have the same maximum or norm, and a product of 0."""
    if not x.is_floating_point():
        return
    import torch

    generator = _common.generator_from(x)
    wide = torch.promote_types(x.dtype, torch.float32)
    values = torch.empty_like(x, dtype=wide).normal_(generator=generator)
    if reduce.mode == "prod":
        share = min(1, _NON_UNIT_FACTORS / reduce.terms)
        values *= torch.empty_like(values).bernoulli_(share, generator=generator)
        values = values.mul_(0.15).exp_().copysign_(x)
    else:
        # float16 must hold a sum of magnitudes.
        size = min(1.0, 1e4 / reduce.terms) if reduce.mode == "norm1" else 1.0
        values *= values.new_empty(reduce.reduced_shape).uniform_(size / 2, size * 2, generator=generator)
    x.copy_(values)


@implementation("reduce", name="torch", level=BUILT_IN_LEVEL)
def build(reduce: Reduce, target: Target) -> Callable[..., Any]:
    """Returns a function that runs the reduction with PyTorch's kernels."""
    import torch

    if reduce.dtype.startswith("float8"):
        raise Unsupported("PyTorch has no reductions of 8-bit floats")
    blends = (reduce.alpha, reduce.beta) != (1, 0)
    if reduce.dtype.startswith("int") and (blends or reduce.mode not in _SELECTIONS):
        raise Unsupported("integer results have no stated rounding or overflow; only plain -O 2 to 4 run")
    dims, mode, shape = reduce.dims, reduce.mode, reduce.reduced_shape
    wide = torch.float64 if reduce.in_float64 else None
    if mode == "prod" and reduce.dtype in HALVES and target.kind == "cpu":
        wide = wide or torch.float32  # The CPU kernel would round after every factor.
    adjacent = dims[-1] - dims[0] + 1 == len(dims)
    axis = dims[0] if adjacent else 1

    def along_one_axis(x: Tensor) -> Tensor:
        return x.flatten(dims[0], dims[-1]) if adjacent else _as_rows(reduce, x)

    def finish(result: Tensor, x: Tensor, old: Tensor | None) -> Tensor:
        return _common.blend(result.reshape(shape), reduce.alpha, reduce.beta, old).to(x.dtype)

    def with_indices(x: Tensor, old: Tensor | None = None) -> tuple[Tensor, Tensor]:
        terms = along_one_axis(x.abs() if mode == "absmax" else x)
        best, found = terms.min(axis) if mode == "min" else terms.max(axis)
        return finish(best, x, old), found.reshape(shape).int()

    def norm(order: float) -> Callable[[Tensor], Tensor]:
        if target.kind == "cpu" and order != math.inf and reduce.terms > _LONGEST_RUNNING_SUM:
            total = wide or torch.promote_types(getattr(torch, reduce.dtype), torch.float32)
            return lambda x: x.to(total).abs().pow_(order).sum(dims).pow_(1 / order)
        return lambda x: torch.linalg.vector_norm(x, order, dims, dtype=wide)

    kernels: dict[str, Callable[[Tensor], Tensor]] = {
        "sum": lambda x: x.sum(dims, dtype=wide),
        "prod": lambda x: along_one_axis(x).prod(axis, dtype=wide),
        "min": lambda x: x.amin(dims),
        "max": lambda x: x.amax(dims),
        "absmax": (lambda x: x.abs().amax(dims)) if reduce.dtype.startswith("int") else norm(math.inf),
        "mean": lambda x: x.mean(dims, dtype=wide),
        "norm1": norm(1),
        "norm2": norm(2),
    }
    kernel = kernels[mode]
    return with_indices if reduce.indices else lambda x, old=None: finish(kernel(x), x, old)


OP = Op(
    name="reduce",
    summary="Sum, product, extremes, mean and norms over any dimensions",
    commands=COMMANDS,
    directions=("fwd",),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    settle_ties=settle_ties,
    shrink=_common.shrink_first_dimension,
    examples=(
        "reduce -D 4,3,5,6 -O 0 -A 0.5 -B 2",
        "reducebfp16 -D 4,3,50 -R 0,2 -O 1",
        "reducefp16 -D 4,3,5 -R 0,2 -O 2 -I 1",
        "reduceint8 -D 4,300 -R 1 -O 3 -I 1",
        "reducebfp16 -D 4,3,5 -R 0,1 -O 4",
        "reduce -D 4,3,5 -R 1,2 -O 4 -I 1 -B 1",
        "reduce -D 4,3,5 -R 1 -O 5 -C 6",
        "reducefp16 -D 40 -R 0 -O 6",
        "reducefp64 -D 4,6 -R 0,1 -O 7",
    ),
)
