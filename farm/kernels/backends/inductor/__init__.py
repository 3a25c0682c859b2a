"""Declares the backend for TorchInductor, the compiler behind `torch.compile`.

It compiles one whole graph, for exactly the case's shapes.
"""

from typing import Any

from farm.kernels.backend import Backend, Pipeline, Space
from registry import Signature, Target


def _space(signature: Signature, target: Target) -> Space:
    """Returns options of `torch.compile`, under their own names.

    No option here lowers the precision of a product or a sum.
    """
    ranks = [len(spec.shape) for spec in signature.inputs()]
    reduces = any(spec.reduction > 1 for spec in signature.outputs())
    # Only a product of two tensors does several times more arithmetic than it moves bytes.
    multiplies = reduces and len(ranks) > 1 and signature.flops() > 2 * signature.bytes()
    space: dict[str, tuple[Any, ...]] = {}
    if multiplies and ranks[0] == ranks[1] >= 4:
        space |= {"layout_optimization": (True, False), "conv_1x1_as_mm": (False, True)}
    if target.kind == "cpu":
        if not multiplies:
            space["cpp.enable_tiling_heuristics"] = (True, False)
            space["cpp.enable_loop_tail_vec"] = (True, False)
            if target.arch in ("", "x86_64-avx512"):
                space["cpp.simdlen"] = (None, 256)
        elif ranks[0] == ranks[1] == 3:  # Inductor's own CPU product needs a batch, or constant weights.
            space["max_autotune"] = (False, True)
        return space
    space |= {"max_autotune": (False, True), "coordinate_descent_tuning": (False, True)}
    if multiplies:
        space["shape_padding"] = (True, False)
    elif reduces:
        space |= {"split_reductions": (True, False), "triton.persistent_reductions": (True, False)}
    return space


def _pipeline(target: Target, threads: int) -> Pipeline:
    from farm.kernels.backends.inductor.pipeline import Inductor

    return Inductor(target, threads)


BACKEND = Backend(name="inductor", pipeline=_pipeline, needs_device=True, space=_space)
