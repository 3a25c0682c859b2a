"""Recognises, from one profiled call, a slow fallback that PyTorch ran in place of the GPU's own kernel."""

from farm.kernels.timer import CallProfile

_ATTENTION_FALLBACK = "aten::_scaled_dot_product_attention_math"
_GROUPED_PRODUCT, _PRODUCT = "aten::_grouped_mm", "aten::mm"


def describe_fallback(profile: CallProfile | None) -> str | None:
    """Says what the call did in place of running a kernel for its op. Returns None if it found no fallback."""
    if profile is None:
        return None
    if _ATTENTION_FALLBACK in profile.torch_ops:
        return "PyTorch has no fused attention kernel for this case, and ran its math fallback"
    if _PRODUCT in profile.torch_ops.get(_GROUPED_PRODUCT, ()):
        return "PyTorch has no grouped kernel for this case, and looped over the groups on the host"
    if profile.computes_on_host:
        return "the call copies data to the host and back"
    return None
