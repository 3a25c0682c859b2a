"""Valid index tensors for ragged and paged attention, by the names that FlashInfer gives them."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from registry import TensorSpec
from registry.problems.built_in import even_split

# For each array of offsets, the inputs whose rows it may count. The first that is present is the one.
_COUNTED = {
    "qo_indptr": ("q", "q_nope"),
    "kv_indptr": ("kv_indices", "k", "ckv"),
    "cu_seqlens": ("q",),
}
_INDEXED = {"kv_indices": ("k_cache", "ckv_cache"), "positions": ("cos_sin_cache",)}


def can_generate(name: str, specs: Mapping[str, TensorSpec]) -> bool:
    return _other(name, specs) is not None


def _other(name: str, specs: Mapping[str, TensorSpec]) -> TensorSpec | None:
    others = (_COUNTED | _INDEXED | {"kv_last_page_len": _INDEXED["kv_indices"]}).get(name, ())
    return next((specs[each] for each in others if each in specs), None)


def generated(name: str, specs: Mapping[str, TensorSpec]) -> Any:
    """Sequences are of nearly one length, so the work is the same in every draw. Pages lie anywhere."""
    import torch

    (length,), other = specs[name].shape, _other(name, specs)
    assert other
    if name in _COUNTED:
        return torch.tensor([0, *accumulate(even_split(other.shape[0], length - 1))])
    if name in _INDEXED:
        return torch.randperm(max(other.shape[0], length))[:length] % other.shape[0]
    return other.shape[1] - torch.arange(length) % other.shape[1]
