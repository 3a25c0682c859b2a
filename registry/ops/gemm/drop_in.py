"""Other ways for eager PyTorch to multiply matrices: through oneDNN or in float32, or a GPU's other libraries."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry.blas import BlasCall
from registry.dtypes import BLAS_FLOATS, COMMON_FLOATS
from registry.implementation_record import Space
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, GIVEN, ONEDNN
from registry.ops.gemm import eager
from registry.ops.gemm.signature import Gemm
from registry.target import Target


def _narrow(gemm: Gemm, target: Target) -> Space | None:
    if gemm.out_dtype or gemm.extras:
        return None
    if target.kind != "cpu":
        kernels = (AUTO, *shared.blas_kernels(target)) if gemm.dtype in BLAS_FLOATS else None
        return {"kernel": kernels, "upcast": (False,)} if kernels else None
    if gemm.dtype not in COMMON_FLOATS or gemm.bias_dtype not in ("", *COMMON_FLOATS):
        return None
    is_plain = (gemm.batch, gemm.alpha, gemm.beta, gemm.activation) == (1, 1, 0, "")
    is_plain &= gemm.bias_dtype in ("", gemm.dtype)
    upcasts = shared.upcasts(gemm.dtype, target)
    return shared.unless_empty({"kernel": (AUTO, ONEDNN) if is_plain else (AUTO,), "upcast": upcasts})


@shared.register("gemm", _narrow, kernel=(AUTO, ONEDNN, *shared.BLAS_KERNELS))
def build(gemm: Gemm, target: Target, kernel: str, upcast: bool) -> Callable[..., Any]:
    """Returns a function that computes the product with this library and arithmetic type."""
    shared.refuse_the_default(kernel, GIVEN, upcast)
    if target.kind != "cpu":
        return shared.with_blas(kernel, eager.build(gemm, target), blas_call(gemm), target)
    inner = replace(gemm, dtype="float32", bias_dtype=gemm.bias_dtype and "float32") if upcast else gemm
    function = _through_onednn(inner) if kernel == ONEDNN else eager.build(inner, target)
    wanted = [shared.widened(spec) if upcast else spec for spec in gemm.inputs()]
    return shared.converting(function, gemm.inputs(), wanted, gemm.outputs())


def blas_call(gemm: Gemm) -> BlasCall:
    """Returns the BLAS call that the implementation `torch` makes."""
    (first, second, *_), (output,) = gemm.inputs(), gemm.outputs()
    factors = {
        "fwd": (first, second),
        "bwd": (first, second.transposed()),
        "wrw": (second.transposed(), first),
    }
    # Only a bias that runs along the output's memory is fused.
    is_packed_by_columns = output.transposed().has_strides((gemm.m, 1)) if gemm.batch == 1 else False
    has_bias = gemm.bias_dtype == gemm.dtype and not gemm.beta and is_packed_by_columns
    return BlasCall.of(*factors[gemm.direction], output, has_bias=has_bias)


def _through_onednn(gemm: Gemm) -> Callable[..., Any]:
    linear = shared.onednn_linear(gemm.dtype)
    # oneDNN's result is row-major, and its bias runs along the rows.
    is_transposed = bool(gemm.bias_dtype) or gemm.outputs()[0].strides[-1] != 1

    def product(a: Any, b: Any, *bias: Any) -> Any:
        return linear(b.T, a, *bias).T if is_transposed else linear(a, b.T)

    gradients = {"bwd": lambda dy, b: product(dy, b.T), "wrw": lambda dy, a: product(a.T, dy)}
    return gradients.get(gemm.direction, product)
