"""A matrix product as PyTorch hands it to a GPU's BLAS, which takes column-major matrices."""

from dataclasses import dataclass

from registry.dtypes import PROFILER_NAMES
from registry.tensors import TensorSpec


@dataclass(frozen=True)
class BlasCall:
    dtype: str
    transposes: str
    """Two letters, N or T."""
    sizes: tuple[int, int, int]
    """m, n and k."""
    leading: tuple[int, ...]
    """lda, ldb and ldc."""
    batch: int | None
    has_bias: bool
    """The library adds a vector in the same kernel."""

    @classmethod
    def of(cls, a: TensorSpec, b: TensorSpec, y: TensorSpec, *, has_bias: bool = False) -> "BlasCall":
        """For `y = a @ b`. A row-major y is computed as its transpose, from the factors' transposes."""
        if _is_row_major(y):
            a, b, y = b.transposed(), a.transposed(), y.transposed()
        (m, k), n = a.shape[-2:], b.shape[-1]
        letters, leading = zip(*map(_as_blas_sees, (a, b, y)), strict=True)
        batch = a.shape[0] if len(a.shape) == 3 else None
        is_fused = has_bias and len(a.shape) == 2 and 1 not in (m, n, k)
        return cls(a.dtype, "".join(letters[:2]), (m, n, k), leading, batch, is_fused)

    def tunableop_problem(self, *, tf32: bool) -> tuple[str, str]:
        """The first two fields of its line in TunableOp's files."""
        family = "GemmStridedBatched" if self.batch else "GemmAndBias" if self.has_bias else "Gemm"
        is_tf32 = tf32 and self.dtype == "float32"
        dtype = "tf32" if is_tf32 else PROFILER_NAMES[self.dtype].removeprefix("c10::")
        batch = ("B", self.batch) if self.batch else ()
        words = (self.transposes.lower(), *self.sizes, *batch, "ld", *self.leading)
        return f"{family}TunableOp_{dtype}_{self.transposes}", "_".join(map(str, words))


def _is_row_major(matrix: TensorSpec) -> bool:
    columns, (down, across) = matrix.shape[-1], matrix.strides[-2:]
    return (across == 1 or columns == 1) and (down >= columns or matrix.shape[-2] == 1)


def _as_blas_sees(matrix: TensorSpec) -> tuple[str, int]:
    """A matrix that is neither row-major nor column-major is copied first."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    if _is_row_major(matrix.transposed()):
        return "N", across if columns > 1 else rows
    if _is_row_major(matrix):
        return "T", down if rows > 1 else columns
    return "N", rows
