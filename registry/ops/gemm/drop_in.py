"""Other ways for eager PyTorch to multiply matrices on a CPU: through oneDNN, or in float32."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from registry.implementations import Space, implementation
from registry.ops import _drop_in as shared
from registry.ops._drop_in import AUTO, GIVEN
from registry.ops.gemm import eager
from registry.ops.gemm.signature import Gemm
from registry.target import Target

ONEDNN = "onednn"


def _narrow(gemm: Gemm, target: Target) -> Space | None:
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
    target="cpu",
    level=shared.LEVEL,
    space={"kernel": (AUTO, ONEDNN), "upcast": shared.UPCASTS},
    narrow=_narrow,
    drop_in=True,
)
def build(gemm: Gemm, target: Target, kernel: str, upcast: bool) -> Callable[..., Any]:
    shared.refuse_the_default(kernel, GIVEN, upcast)
    inner = replace(gemm, dtype="float32", bias_dtype=gemm.bias_dtype and "float32") if upcast else gemm
    function = _through_onednn(inner) if kernel == ONEDNN else eager.build(inner, target)
    wanted = [shared.widened(spec) if upcast else spec for spec in gemm.inputs()]
    return shared.converting(function, gemm.inputs(), wanted, gemm.outputs())


def _through_onednn(gemm: Gemm) -> Callable[..., Any]:
    linear = shared.onednn_linear(gemm.dtype)
    products: dict[str, Callable[..., Any]] = {
        "fwd": lambda a, b: linear(a, b.T),
        "bwd": linear,
        "wrw": lambda dy, a: linear(a.T, dy.T),
    }
    return products[gemm.direction]
