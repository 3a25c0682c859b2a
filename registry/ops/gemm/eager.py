"""Matrix products through PyTorch's own kernels."""

from collections.abc import Callable
from typing import Any

from registry.dtypes import BLAS_FLOATS, HALVES
from registry.errors import Unsupported
from registry.implementations import BUILT_IN_LEVEL, implementation
from registry.ops._common import cpu_int8_product
from registry.ops.gemm.signature import Gemm
from registry.target import Target
from registry.tensors import Tensor, dense_strides


@implementation("gemm", name="torch", level=BUILT_IN_LEVEL)
def build(gemm: Gemm, target: Target) -> Callable[..., Tensor]:
    """Returns a function that runs the product, with its bias and activation, through PyTorch."""
    _refuse_what_torch_lacks(gemm, target)
    product, arrange = _product(gemm), gemm.outputs()[0].arrange
    if gemm.direction == "bwd":
        return lambda dy, b: arrange(product(dy, b.mT))
    if gemm.direction == "wrw":
        return lambda dy, a: arrange(product(a.mT, dy))
    if _is_plain(gemm):
        import torch

        # Each further Python function would add several percent to the time of a small product.
        multiply = torch.mm if gemm.batch == 1 else torch.bmm
        return lambda a, b: multiply(a, b)
    if not gemm.bias_dtype and not gemm.activation:
        return lambda a, b, c=None: arrange(product(a, b, c, gemm.beta))

    activate = _activation(gemm.activation)
    bias_is_addend = gemm.bias_dtype == gemm.dtype and not gemm.beta and not gemm.out_dtype

    def with_epilogue(a: Tensor, b: Tensor, *addends: Tensor) -> Tensor:
        if bias_is_addend:
            return activate(product(a, b, addends[0][:, None], 1.0))
        y = product(a, b, addends[0], gemm.beta) if gemm.beta else product(a, b)
        return activate(y.add_(addends[-1][:, None]) if gemm.bias_dtype else y)

    return lambda *inputs: arrange(with_epilogue(*inputs))


def _is_plain(gemm: Gemm) -> bool:
    """Says whether the case is just `a @ b`, with the layout that PyTorch gives the result."""
    output = gemm.outputs()[0]
    has_extras = gemm.bias_dtype or gemm.activation or gemm.out_dtype or gemm.beta or gemm.alpha != 1
    return not has_extras and output.has_strides(dense_strides(output.shape))


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    import torch

    activations: dict[str, Callable[[Tensor], Tensor]] = {
        "": lambda y: y,
        "relu": torch.relu_,
        "swish": lambda y: torch.nn.functional.silu(y, inplace=True),
        "gelu": lambda y: torch.nn.functional.gelu(y, approximate="tanh"),
    }
    return activations[name]


def _product(gemm: Gemm) -> Callable[..., Tensor]:
    """Returns a function of `(a, b[, c, beta])` for `alpha * a @ b + beta * c`.

    It writes the output's layout directly if a kernel can.
    """
    import torch

    spec = gemm.outputs()[0]
    row_major = _row_major_product(gemm)
    if spec.has_strides(torch.empty(spec.shape, device="meta").stride()):
        return row_major

    def column_major(a: Tensor, b: Tensor, c: Tensor | None = None, beta: float = 0.0) -> Tensor:
        if c is not None:
            c = c[:, 0] if c.shape[-2:] == (gemm.m, 1) and c.dim() == 2 else c.mT  # A vector can be fused.
        return row_major(b.mT, a.mT, c, beta).mT

    if spec.extent == spec.elements or gemm.out_dtype:
        return column_major
    accumulate = "addmm_" if gemm.batch == 1 else "baddbmm_"

    def padded(a: Tensor, b: Tensor, c: Tensor | None = None, beta: float = 0.0) -> Tensor:
        # A compiler may turn beta = 0 into a product with the uninitialised memory.
        if torch.compiler.is_compiling():
            return column_major(a, b, c, beta)
        y = a.new_empty_strided(spec.shape, spec.strides)
        return getattr(y if c is None else y.copy_(c), accumulate)(a, b, beta=beta, alpha=gemm.alpha)

    return padded


def _row_major_product(gemm: Gemm) -> Callable[..., Tensor]:
    import torch

    alpha = gemm.alpha
    multiply: Any = torch.mm if gemm.batch == 1 else torch.bmm
    multiply_add: Any = torch.addmm if gemm.batch == 1 else torch.baddbmm

    def same_type(a: Tensor, b: Tensor, c: Tensor | None = None, beta: float = 0.0) -> Tensor:
        if c is not None:
            return multiply_add(c, a, b, beta=beta, alpha=alpha)
        if alpha == 1:
            return multiply(a, b)
        if torch.compiler.is_compiling():
            return multiply(a, b) * alpha
        return multiply_add(a.new_empty(()), a, b, beta=0, alpha=alpha)

    number = int if gemm.dtype == "int8" else float

    def widening(a: Tensor, b: Tensor, c: Tensor | None = None, beta: float = 0.0) -> Tensor:
        if gemm.dtype == "int8":
            y = cpu_int8_product(a, b) if a.is_cpu else torch._int_mm(a, b)
        else:
            y = multiply(a, b, out_dtype=torch.float32)
        y = y if alpha == 1 else y.mul_(number(alpha))
        return y if c is None else y.add_(c, alpha=number(beta))

    return widening if gemm.out_dtype else same_type


def _refuse_what_torch_lacks(gemm: Gemm, target: Target) -> None:
    out_dtype = gemm.out_dtype or gemm.dtype
    if gemm.extras:
        raise Unsupported(f"PyTorch has no matrix product with --{' '.join(gemm.extras[0]).rstrip()}")
    if (gemm.dtype, out_dtype) == ("int8", "int32"):
        if gemm.batch > 1 or gemm.bias_dtype or gemm.activation or gemm.alpha % 1 or gemm.beta % 1:
            raise Unsupported("PyTorch's int8 product has no batch, epilogue, or fractional alpha or beta")
        if target.kind != "cpu" and (gemm.n <= 16 or gemm.m % 8 or gemm.k % 8):
            raise Unsupported(
                "PyTorch's int8 product on a GPU needs n above 16, and m and k in multiples of 8"
            )
    elif gemm.dtype in HALVES and out_dtype == "float32":
        if target.kind == "cpu":
            raise Unsupported(f"PyTorch multiplies {gemm.dtype} into float32 only on a GPU")
    elif gemm.out_dtype or gemm.dtype not in BLAS_FLOATS:
        raise Unsupported(f"PyTorch has no unscaled matrix product from {gemm.dtype} to {out_dtype}")
    if gemm.bias_dtype.startswith(("float8", "int")):
        raise Unsupported(f"PyTorch has no matrix product with a {gemm.bias_dtype} bias")
