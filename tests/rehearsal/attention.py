"""`scaled_dot_product_attention`, which picks a kernel by the rules of PyTorch's `sdp_utils.cpp`.

cuDNN's kernel is left out, as on a GPU where PyTorch does not prefer it.
"""

import collections
import math
import warnings

import torch

from tests import rehearsal
from tests.rehearsal.tensors import KERNELS

backends_used = collections.Counter()
"""This counts the calls of `flash`, `efficient` and `math`."""

_library = torch.library.Library("aten", "IMPL")


def _suits_flash(q):
    return q.dtype in (torch.float16, torch.bfloat16) and q.shape[-1] <= 256


def _suits_efficient(q, k):
    is_aligned = rehearsal.vendor() == "rocm" or q.shape[-1] * q.element_size() % 16 == 0
    return q.dtype != torch.float64 and q.shape[1] == k.shape[1] and is_aligned


def _attend(q, k, v, bias, causal_diagonal, scale):
    """The result has its heads inside its tokens in memory, as that of the fused kernels has."""
    k, v = (tensor.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q.float() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores += bias
    if causal_diagonal is not None:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(causal_diagonal + 1), -math.inf)
    output = (scores.softmax(-1) @ v).to(q.dtype).transpose(1, 2).contiguous().transpose(1, 2)
    return output, scores.logsumexp(-1)


def _flash(q, k, v, dropout_p=0.0, is_causal=False, return_debug_mask=False, *, scale=None):
    """This kernel aligns a causal mask to the lower right."""
    if not _suits_flash(q):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    backends_used["flash"] += 1
    results = _attend(q, k, v, None, k.shape[2] - q.shape[2] if is_causal else None, scale)
    seed, offset = torch.zeros(2, dtype=torch.int64), torch.zeros((), dtype=torch.int64)
    return *results, torch.empty(0), torch.empty(0), q.shape[2], k.shape[2], seed, offset, q.new_empty(0)


def _efficient(q, k, v, bias, compute_log_sumexp, dropout_p=0.0, is_causal=False, *, scale=None):
    backends_used["efficient"] += 1
    seed, offset = (torch.zeros((), dtype=torch.int64) for _ in range(2))
    return *_attend(q, k, v, bias, 0 if is_causal else None, scale), seed, offset


def _dispatcher(original):
    keys, switches, aten = torch.DispatchKeySet(torch.DispatchKey.CPU), torch.backends.cuda, torch.ops.aten

    def dispatch(q, k, v, mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
        is_real = q.is_cuda and type(q) is torch.Tensor
        if is_real and q.dim() == 4 and not dropout_p and not q.requires_grad:
            takes_mask = mask is None and (not is_causal or q.shape[2] == k.shape[2])
            if switches.flash_sdp_enabled() and _suits_flash(q) and takes_mask:
                scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
                return aten._scaled_dot_product_flash_attention(q, k, v, 0.0, is_causal, scale=scale)[0]
            if switches.mem_efficient_sdp_enabled() and _suits_efficient(q, k):
                if mask is not None and mask.dtype == torch.bool:
                    mask = q.new_zeros(mask.shape).masked_fill(~mask, -math.inf)
                efficient = aten._scaled_dot_product_efficient_attention
                return efficient(q, k, v, mask, False, 0.0, is_causal, scale=scale)[0]
        if is_real:
            if not switches.math_sdp_enabled():
                raise RuntimeError("No available kernel. Aborting execution.")
            backends_used["math"] += 1
        return original.call_boxed(
            keys, q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )

    return dispatch


def install():
    """This adds the fused kernels, and replaces the choice among them, which a CPU build lacks for a GPU."""
    KERNELS["_scaled_dot_product_flash_attention"] = _flash
    KERNELS["_scaled_dot_product_efficient_attention"] = _efficient
    original = torch.library.get_kernel("aten::scaled_dot_product_attention", "CPU")
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is replaced.
        _library.m.impl(
            "scaled_dot_product_attention", "CompositeImplicitAutograd", _dispatcher(original), False
        )
