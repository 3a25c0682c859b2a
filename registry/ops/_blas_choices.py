"""Other ways for PyTorch to multiply matrices on a GPU: TunableOp's search, or another BLAS library."""

from collections.abc import Callable
from typing import Any

from registry.blas import BlasCall
from registry.errors import Unsupported
from registry.ops._drop_in import Switch, switched
from registry.target import Target
from registry.vendor_search import TUNABLEOP, VendorSearch

# The knob's value, and torch's name for that library.
_LIBRARIES = {
    "cuda": {"cublas": "cublas", "cublaslt": "cublaslt"},
    "rocm": {"rocblas": "cublas", "hipblaslt": "cublaslt", "ck": "ck"},
}
KERNELS = (TUNABLEOP, *_LIBRARIES["cuda"], *_LIBRARIES["rocm"])
DTYPES = ("float16", "bfloat16", "float32", "float64")


def kernels_for(target: Target) -> tuple[str, ...]:
    return (TUNABLEOP, *_LIBRARIES[target.kind])


def through(kernel: str, function: Callable[..., Any], call: BlasCall, target: Target) -> Callable[..., Any]:
    import torch

    if kernel == TUNABLEOP:
        return _through_tunableop(function, call, target)
    prefer = torch.backends.cuda.preferred_blas_library
    before = prefer()
    try:
        prefer(_LIBRARIES[target.kind][kernel])
        library = prefer()
    except RuntimeError as error:
        raise Unsupported(str(error).partition("\n")[0]) from None
    finally:
        prefer(before)
    if library == before:
        raise Unsupported(f"{kernel} is what PyTorch uses here anyway")
    return switched(function, [Switch(prefer, prefer, library)])


def _through_tunableop(function: Callable[..., Any], call: BlasCall, target: Target) -> VendorSearch:
    import torch

    tunable = torch.cuda.tunable
    if target.kind == "cuda" and not hasattr(tunable, "set_cublaslt_requested_algo_count"):
        raise Unsupported("TunableOp has kernels to choose from on NVIDIA GPUs only from torch 2.14")
    if tunable.is_enabled():
        raise Unsupported(
            "TunableOp is on already, as with PYTORCH_TUNABLEOP_ENABLED=1, so it is the default"
        )
    enabled = Switch(tunable.is_enabled, tunable.enable, True)
    searching, replaying = (
        switched(function, [enabled, Switch(tunable.tuning_is_enabled, tunable.tuning_enable, tunes)])
        for tunes in (True, False)
    )
    backends: Any = torch.backends
    problem = call.tunableop_problem(tf32=backends.cuda.matmul.fp32_precision == "tf32")
    return VendorSearch(TUNABLEOP, searching, replaying, problem)
