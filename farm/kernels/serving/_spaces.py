"""Holds the values that the serving engines' own tuning scripts try."""

from collections.abc import Sequence

from registry.implementation_record import Space

TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
SCALE_BLOCK = 128
"""Block fp8 has one scale for each square of this size in the weights."""

NVIDIA: Space = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 32, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}
AMD: Space = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_K": (16, 32, 64, 128, 256),
    "GROUP_SIZE_M": (1, 4, 8, 16, 32),
    "num_warps": (1, 2, 4, 8),
    "num_stages": (2,),
    "waves_per_eu": (0, 1, 2, 4),
    "matrix_instr_nonkdim": (16, 32),
    "kpack": (1, 2),
}
AMD_ONLY = tuple(knob for knob in AMD if knob not in NVIDIA)
"""Triton raises an error for these keys on NVIDIA's GPUs."""


def within_scale_block(space: Space, block: int = SCALE_BLOCK) -> dict[str, Sequence[int]]:
    """Leaves out the K tiles that span two scales. A kernel reads one scale per tile, so those cannot be right."""
    return {**space, "BLOCK_SIZE_K": tuple(k for k in space["BLOCK_SIZE_K"] if block % k == 0) or (block,)}
