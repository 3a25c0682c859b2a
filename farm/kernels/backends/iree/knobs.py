"""Defines IREE's knobs. The first value of each knob leaves the choice to IREE."""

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
"""These knobs set the tile sizes.

`tile` is the rows and columns of the result that stay in registers. `block` is the rows and columns that one
task computes. `unroll` is the number of terms that are summed in one step.
"""


def space(signature: Signature, target: Target) -> Space:
    """Returns the knobs that can matter for this case and target."""
    if signature.motif is None:
        has_halves = any(spec.dtype in HALVES for spec in signature.inputs())
        choices = (NONE, DECOMPOSE, FLOAT32) if has_halves else (NONE, DECOMPOSE)
        return {"rewrite": choices, "opt_level": ("O0", "O3")}
    rewrites = {"rewrite": (NONE, MATMUL, FORWARD)} if signature.motif == CONVOLUTION else {}
    if target.kind != "cpu":
        return rewrites | {"opt_level": ("O0", "O3")}
    return rewrites | {"data_tiling": (False, True)} | TILE_KNOBS


def sets_tiles(knobs: Mapping[str, Any]) -> bool:
    """Says whether any tile knob is not at its default."""
    return any(knobs.get(name, DEFAULT) != DEFAULT for name in TILE_KNOBS)
