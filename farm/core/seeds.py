"""The seed of a row's input values."""

import hashlib

from farm.core.candidate import Candidate


def kernel_seed(base: int, key: str, candidate: Candidate) -> int:
    """Returns the seed of one kernel's inputs.

    Each kernel gets another seed, so that none can pass with a right answer that another kernel left in freed
    memory.

    It is its own inverse: given a row's seed as `base`, it returns the --seed that draws the same values.
    """
    return (base % 2**63) ^ int.from_bytes(hashlib.sha256(f"{key} {candidate}".encode()).digest()[:4])
