"""A matrix product problem."""

import math
from dataclasses import dataclass, replace

from registry.ops._common import stated_strides
from registry.ops.gemm.spelling import spell
from registry.signature import PRODUCT, Signature
from registry.tensors import Shape, TensorSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Gemm(Signature):
    """`y = activation(alpha * a @ b + beta * c + bias)`, with a `[m, k]`, b `[k, n]` and bias `[m]`.

    `fwd(a, b[, c][, bias])`, `bwd(dy, b)` and `wrw(dy, a)`. `c` is passed unless beta is 0. A batch above 1
    is a leading dimension. Strides are empty for a packed row-major matrix.
    """

    op: str = "gemm"
    m: int
    n: int
    k: int
    batch: int = 1
    alpha: float = 1.0
    beta: float = 0.0
    a_strides: Shape = ()
    b_strides: Shape = ()
    c_strides: Shape = ()
    y_strides: Shape = ()
    out_dtype: str = ""
    """Of c and y, where that differs from `dtype`."""
    bias_dtype: str = ""
    """Empty when there is no bias."""
    activation: str = ""
    tf32: bool = False
    extras: tuple[tuple[str, str], ...] = ()
    """Pairs of a BLAS flag and its value, for features that farm has no reference for."""

    @property
    def allows_tf32(self) -> bool:
        return self.tf32

    @property
    def motif(self) -> str:
        return PRODUCT

    def shape(self, matrix: str) -> Shape:
        """Of `a`, `b`, `c` or `y`."""
        plain = {"a": (self.m, self.k), "b": (self.k, self.n)}.get(matrix, (self.m, self.n))
        return plain if self.batch == 1 else (self.batch, *plain)

    def matrix(self, name: str) -> TensorSpec:
        """The spec of `a`, `b`, `c` or `y`."""
        dtype = self.dtype if name in "ab" else self.out_dtype or self.dtype
        return TensorSpec(name, self.shape(name), dtype, getattr(self, f"{name}_strides"), _values(dtype))

    def laid_out(self, a: Shape, b: Shape, c: Shape, y: Shape) -> "Gemm":
        """This problem with the given strides. The batch's is optional for a single matrix."""

        def stated(name: str, strides: Shape) -> Shape:
            shape = self.shape(name)
            return stated_strides(shape, strides[-len(shape) :])

        return replace(
            self,
            a_strides=stated("a", a),
            b_strides=stated("b", b),
            c_strides=stated("c", c) if self.beta else (),
            y_strides=stated("y", y),
        )

    def with_batch_at_most(self, batch: int) -> "Gemm":
        smaller = replace(self, batch=min(self.batch, batch))
        return smaller.laid_out(*(self.matrix(name).strides for name in "abcy"))

    def inputs(self) -> tuple[TensorSpec, ...]:
        if self.direction != "fwd":
            return replace(self.matrix("y"), name="dy"), self.matrix("b" if self.direction == "bwd" else "a")
        matrices = tuple(map(self.matrix, "abc" if self.beta else "ab"))
        if self.bias_dtype:
            return (*matrices, TensorSpec("bias", (self.m,), self.bias_dtype))
        return matrices

    def outputs(self) -> tuple[TensorSpec, ...]:
        if self.direction == "fwd":
            return (replace(self.matrix("y"), reduction=self.k),)
        operand, terms = ("a", self.n) if self.direction == "bwd" else ("b", self.m)
        return (replace(self.matrix(operand), name=f"d{operand}", reduction=terms),)

    def flops(self) -> int:
        """Of the product alone, as the BLAS benchmarks count."""
        return 2 * self.k * math.prod(self.shape("y"))

    def command(self) -> str:
        return spell(self)


def _values(dtype: str) -> tuple[float, float]:
    return (-128.0, 127.0) if dtype.startswith("int") else (-1.0, 1.0)
