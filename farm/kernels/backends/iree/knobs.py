"""What can be tuned. The first value of each knob leaves the choice to IREE."""

from collections.abc import Mapping
from typing import Any

from farm.kernels.backend import Space
from registry import Signature, Target
from registry.dtypes import HALVES
from registry.signature import CONVOLUTION

NONE, FORWARD, MATMUL, DECOMPOSE, FLOAT32 = "none", "forward", "matmul", "decompose", "float32"
DEFAULT = "default"

TILE_KNOBS = {
    "tile": (DEFAULT, "6x64", "4x64", "8x32", "14x32", "6x16", "14x16"),
    "block": (DEFAULT, "96x64", "256x64", "128x256"),
    "unroll": (DEFAULT, 4, 1),
}
"""Rows by columns of the result that stay in registers; the same for a task; terms summed per step."""


def space(signature: Signature, target: Target) -> Space:
    if signature.motif is None:
        has_halves = any(spec.dtype in HALVES for spec in signature.inputs())
        return {"rewrite": (NONE, DECOMPOSE, *[FLOAT32] * has_halves), "opt_level": ("O0", "O3")}
    rewrites = {"rewrite": (NONE, MATMUL, FORWARD)} if signature.motif == CONVOLUTION else {}
    if target.kind != "cpu":
        return rewrites | {"opt_level": ("O0", "O3")}
    return rewrites | {"data_tiling": (False, True)} | TILE_KNOBS


def sets_tiles(knobs: Mapping[str, Any]) -> bool:
    return any(knobs.get(name, DEFAULT) != DEFAULT for name in TILE_KNOBS)
