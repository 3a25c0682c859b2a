"""Other ways for eager PyTorch to multiply matrices: through oneDNN or in float32, or a GPU's other libraries."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry.blas import BlasCall
from registry.implementations import Space, implementation
from registry.ops import _blas_choices as blas
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, GIVEN
from registry.ops.gemm import eager
from registry.ops.gemm.signature import Gemm
from registry.target import Target

ONEDNN = "onednn"


def _narrow(gemm: Gemm, target: Target) -> Space | None:
    if target.kind != "cpu":
        is_plain = gemm.dtype in blas.DTYPES and not gemm.out_dtype and not gemm.extras
        return {"kernel": (AUTO, *blas.kernels_for(target)), "upcast": (False,)} if is_plain else None
    if (
        gemm.dtype not in shared.FLOATS
        or gemm.out_dtype
        or gemm.extras
        or gemm.bias_dtype not in ("", *shared.FLOATS)
    ):
        return None
    is_plain = (gemm.batch, gemm.alpha, gemm.beta, gemm.bias_dtype, gemm.activation) == (1, 1, 0, "", "")
    return shared.unless_empty(
        {"kernel": (AUTO, *[ONEDNN] * is_plain), "upcast": shared.upcasts(gemm.dtype, target)}
    )


@implementation(
    "gemm",
    name=shared.NAME,
    level=shared.LEVEL,
    space={"kernel": (AUTO, ONEDNN, *blas.KERNELS), "upcast": shared.UPCASTS},
    narrow=_narrow,
    drop_in=True,
)
def build(gemm: Gemm, target: Target, kernel: str, upcast: bool) -> Callable[..., Any]:
    shared.refuse_the_default(kernel, GIVEN, upcast)
    if target.kind != "cpu":
        return blas.through(kernel, eager.build(gemm, target), blas_call(gemm), target)
    inner = replace(gemm, dtype="float32", bias_dtype=gemm.bias_dtype and "float32") if upcast else gemm
    function = _through_onednn(inner) if kernel == ONEDNN else eager.build(inner, target)
    wanted = [shared.widened(spec) if upcast else spec for spec in gemm.inputs()]
    return shared.converting(function, gemm.inputs(), wanted, gemm.outputs())


def blas_call(gemm: Gemm) -> BlasCall:
    """The one that the implementation `torch` makes."""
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
    products: dict[str, Callable[..., Any]] = {
        "fwd": lambda a, b: linear(a, b.T),
        "bwd": linear,
        "wrw": lambda dy, a: linear(a.T, dy.T),
    }
    return products[gemm.direction]
