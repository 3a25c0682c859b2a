"""The one description of a call of a GPU's BLAS, whichever client, log or program it comes from."""

from dataclasses import dataclass
from typing import NamedTuple

from registry.dtypes import PROFILER_NAMES
from registry.tensors import Shape, TensorSpec


class Scale(NamedTuple):
    """A Scale says how an operand is cut into blocks that share one scale. A size of 0 means the whole axis."""

    outer: int
    """The block size along m for A, and along n for B."""
    inner: int
    """The block size along k."""
    dtype: str = "float32"

    def __str__(self) -> str:
        names = {(0, 0): "one scale", (1, 0): "a vector of scales"}
        return names.get(self[:2], f"a {self.dtype} scale per {self.outer}x{self.inner} block")


PER_TENSOR, PER_VECTOR, MX = Scale(0, 0), Scale(1, 0), Scale(1, 32, "float8_e8m0fnu")
NVFP4 = Scale(1, 16, "float8_e4m3fn")


@dataclass(frozen=True, kw_only=True)
class BlasCall:
    """A BlasCall describes `D = activation(alpha * op(A) @ op(B) + beta * C + bias)` on column-major matrices.

    op(A) is m x k, op(B) is k x n, and the bias has length m. PyTorch's `linear(x[T, in], w[out, in])` is TN
    with m = out, n = T and k = in. Types have torch's names, also those that farm cannot run.
    """

    dtype: str
    """The type of A, and of any other matrix whose type is left empty."""
    transposes: str = "NN"
    sizes: tuple[int, int, int]
    """m, n and k."""
    leading: tuple[int, ...] = ()
    """lda, ldb, ldc and ldd. One that is absent or too small has its least value; an absent ldd is ldc."""
    batch: int | None = None
    batch_strides: tuple[int | None, ...] = (None, None, None, None)
    """The batch strides of A, B, C and D. None means that the matrices are packed."""
    b_dtype: str = ""
    c_dtype: str = ""
    """If this is empty, C has the type of D."""
    out_dtype: str = ""
    compute: str = ""
    """The compute type in hipblaslt-bench's spelling, such as `xf32_r` for TF32. Empty means the usual one."""
    alpha: float = 1.0
    beta: float = 0.0
    bias_dtype: str = ""
    """Empty unless the library adds a vector in the same kernel."""
    activation: str = ""
    a_scale: Scale | None = None
    b_scale: Scale | None = None
    groups: tuple["BlasCall", ...] = ()
    """The products of a grouped call, which differ only in sizes and strides. A size may be 0."""
    features: tuple[tuple[str, str], ...] = ()
    """Whatever else changes the problem, as flags of hipblaslt-bench with their values."""
    row_major: bool = False
    """Whether the source states the transposed, row-major product. If so, the case does too where it can."""

    @classmethod
    def of(cls, a: TensorSpec, b: TensorSpec, y: TensorSpec, *, has_bias: bool = False) -> "BlasCall":
        """Returns the call that PyTorch makes for `y = a @ b`.

        PyTorch computes a row-major y as its transpose, from the transposed operands.
        """
        if _is_row_major(y):
            a, b, y = b.transposed(), a.transposed(), y.transposed()
        (m, k), n = a.shape[-2:], b.shape[-1]
        letters, leading = zip(*map(_as_blas_sees, (a, b, y)), strict=True)
        is_fused = has_bias and len(a.shape) == 2 and 1 not in (m, n, k)
        return cls(
            dtype=a.dtype,
            transposes="".join(letters[:2]),
            sizes=(m, n, k),
            leading=leading,
            batch=a.shape[0] if len(a.shape) == 3 else None,
            bias_dtype=a.dtype if is_fused else "",
        )

    @property
    def is_plain(self) -> bool:
        """Whether this is one product of packed matrices, with nothing added but scales and a bias."""
        packed = all(max(self.strides(matrix)[1:]) == self.stored(matrix)[0] for matrix in "abd")
        extras = self.batch or self.activation or self.features or self.beta or self.alpha != 1
        return packed and not extras

    def stored(self, matrix: str) -> tuple[int, int]:
        """Returns the rows and columns of `a`, `b`, `c` or `d` as it is stored in memory."""
        m, n, k = self.sizes
        rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
        return (columns, rows) if self._is_transposed(matrix) else (rows, columns)

    def strides(self, matrix: str) -> Shape:
        """Returns the batch, row and column strides of op(A), op(B), C or D."""
        index, (rows, columns) = "abcd".index(matrix), self.stored(matrix)
        leading = max(rows, self.leading[min(index, len(self.leading) - 1)] if self.leading else 0)
        step = leading * columns if (stated := self.batch_strides[index]) is None else stated
        return (step, leading, 1) if self._is_transposed(matrix) else (step, 1, leading)

    def _is_transposed(self, matrix: str) -> bool:
        return matrix in "ab" and self.transposes[matrix == "b"] == "T"

    def tunableop_problem(self, *, tf32: bool) -> tuple[str, str]:
        """Returns the first two fields of this call's line in TunableOp's files."""
        family = "GemmStridedBatched" if self.batch else "GemmAndBias" if self.bias_dtype else "Gemm"
        is_tf32 = tf32 and self.dtype == "float32"
        dtype = "tf32" if is_tf32 else PROFILER_NAMES[self.dtype].removeprefix("c10::")
        batch = ("B", self.batch) if self.batch else ()
        words = (self.transposes.lower(), *self.sizes, *batch, "ld", *self.leading)
        return f"{family}TunableOp_{dtype}_{self.transposes}", "_".join(map(str, words))


def _is_row_major(matrix: TensorSpec) -> bool:
    columns, (down, across) = matrix.shape[-1], matrix.strides[-2:]
    return (across == 1 or columns == 1) and (down >= columns or matrix.shape[-2] == 1)


def _as_blas_sees(matrix: TensorSpec) -> tuple[str, int]:
    """Returns the transpose letter and the leading dimension that BLAS gets for a matrix.

    PyTorch first copies a matrix that is neither row-major nor column-major.
    """
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    if _is_row_major(matrix.transposed()):
        return "N", across if columns > 1 else rows
    if _is_row_major(matrix):
        return "T", down if rows > 1 else columns
    return "N", rows
