"""Generates valid index tensors for ragged and paged attention, by the names that FlashInfer gives them."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from registry import TensorSpec
from registry.problems.built_in import even_split

# For each array of offsets, these are the inputs whose rows it may count. The first one that is present is used.
_COUNTED = {
    "qo_indptr": ("q", "q_nope"),
    "kv_indptr": ("kv_indices", "k", "ckv"),
    "cu_seqlens": ("q",),
}
_INDEXED = {"kv_indices": ("k_cache", "ckv_cache"), "positions": ("cos_sin_cache",)}


def can_generate(name: str, specs: Mapping[str, TensorSpec]) -> bool:
    """Says whether `generate` can make valid values for this input."""
    return _other(name, specs) is not None


def _other(name: str, specs: Mapping[str, TensorSpec]) -> TensorSpec | None:
    others = (_COUNTED | _INDEXED | {"kv_last_page_len": _INDEXED["kv_indices"]}).get(name, ())
    return next((specs[other] for other in others if other in specs), None)


def generate(name: str, specs: Mapping[str, TensorSpec]) -> Any:
    """Returns valid values for an index input.

    Sequences have nearly equal lengths, so the work is the same in every draw. Pages are placed at random.
    """
    import torch

    (length,), other = specs[name].shape, _other(name, specs)
    assert other
    if name in _COUNTED:
        return torch.tensor([0, *accumulate(even_split(other.shape[0], length - 1))])
    if name in _INDEXED:
        return torch.randperm(max(other.shape[0], length))[:length] % other.shape[0]
    return other.shape[1] - torch.arange(length) % other.shape[1]
