"""What a schema does not say: which ops take generated inputs, and how many terms their outputs sum."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from registry import signature
from registry.ops.aten.notation import Operand, operands_of
from registry.ops.conv.signature import PARTIAL_SUMS, WEIGHT_GRADIENT_PARTIAL_SUMS
from registry.tensors import Shape

Arguments = Mapping[str, Any]
"""Every argument by its name in the schema, with tensors as `Operand`s."""


def tensors_in(arguments: Arguments) -> list[Operand]:
    """Returns all tensors among the arguments, in order."""
    return [operand for value in arguments.values() for operand in operands_of(value)]


def _folded(arguments: Arguments, output: Shape) -> int:
    return max(tensor.elements for tensor in tensors_in(arguments)) // math.prod(output)


def _along_dim(arguments: Arguments, output: Shape) -> int:
    return output[arguments["dim"]] if output else 1


def _inner(arguments: Arguments, output: Shape) -> int:
    left = next(arguments[name] for name in ("mat1", "batch1", "mat", "input", "self") if name in arguments)
    summed_batches = left.shape[0] if "batch1" in arguments and len(output) == 2 else 1
    return math.prod(left.shape[-1:]) * summed_batches


def _taps(arguments: Arguments, output: Shape) -> int:
    x, weight = arguments["input"], arguments["weight"]
    if "grad_output" in arguments and output != x.shape:
        return max(tensor.elements // tensor.shape[1] for tensor in (x, arguments["grad_output"]))
    return weight.elements // output[1 - len(weight.shape)]


def _normalised(arguments: Arguments, output: Shape) -> int:
    x = arguments["input"]
    if "normalized_shape" in arguments:
        within = math.prod(arguments["normalized_shape"])
    else:
        groups = arguments.get("num_groups") or arguments.get("group")
        within = x.elements // (x.shape[0] * groups if groups else x.shape[1])
    return max(within, _folded(arguments, output))


def _window(arguments: Arguments, output: Shape) -> int:
    return max(math.prod(arguments.get("kernel_size", ())), _folded(arguments, output))


def _interpolated(arguments: Arguments, output: Shape) -> int:
    # A source coordinate is computed in float32, so a weight's error grows with the image's side.
    return max(*output[2:], *tensors_in(arguments)[0].shape[2:], 1) ** 2 * max(_folded(arguments, output), 1)


def _keys(arguments: Arguments, output: Shape) -> int:
    return max(arguments["key"].shape[-2], arguments["query"].shape[-2]) + arguments["query"].shape[-1]


def _collisions(arguments: Arguments, output: Shape) -> int:
    return 4 * max(_folded(arguments, output), 1)


@dataclass(frozen=True)
class Family:
    """A Family groups ATen ops that share their rules for tolerance, outputs and batch dimensions."""

    names: str = ""
    """Regular expressions for op names, separated by white space."""
    terms: Callable[[Arguments, Shape], int] = lambda arguments, output: 1
    """How many terms are accumulated into one element of an output of this shape."""
    slack: float = 1.0
    roundings: float = 0.0
    """Intermediate results that accepted kernels store in 16 bits, in units of that rounding."""
    narrow_sum: bool = False
    """Whether accepted kernels accumulate in the tensors' own precision."""
    narrow_parameter_sums: bool = False
    """This is `narrow_sum` for only the outputs after the first, which torch's CPU layer norm needs."""
    partial_sums: tuple[int, ...] = (1,)
    """`TensorSpec.partial_sums` of each output. The last holds for all further ones."""
    arithmetic: bool = True
    outputs: int | None = None
    """How many outputs are kept, where the others are workspace whose form depends on the device."""
    batched: str = ""
    """The arguments whose first dimension is the batch."""
    one_dtype: bool = False
    """All tensors must have one dtype. Real kernels check that, but meta kernels do not."""
    motif: str | None = None


ELEMENTWISE = Family(
    r"""absolute arc(sin|cos|tan)h? arctan2 (true_|floor_)?divide multiply subtract negative fix
    (greater|less)(_equal)? not_equal where __(and|or)__ hardswish log_sigmoid(_forward)? glu prelu
    _prelu_kernel special_(expit|erfc?|erfinv|exp2|expm1|log1p|ndtr|logit|sinc) outer
    (elu|glu|hardshrink|hardsigmoid|hardswish|hardtanh|leaky_relu|mish|softplus|softshrink)_backward""",
    outputs=1,
)
REDUCTION = Family(r"nanmean linalg_vector_norm dist trace frobenius_norm", _folded)
ATTENTION = Family(
    r"""scaled_dot_product_attention
    _scaled_dot_product_(flash_attention(_for_cpu)?|(efficient|cudnn)_attention)""",
    _keys,
    slack=2,
    roundings=1,
    outputs=1,
    batched="query key value attn_mask attn_bias",
)
ATTENTION_BACKWARD = Family(
    r"_scaled_dot_product_(flash_attention(_for_cpu)?|(efficient|cudnn)_attention)_backward",
    _keys,
    slack=4,
    roundings=3,
    outputs=3,
    batched="query key value attn_mask attn_bias grad_out grad_out_ out logsumexp",
)
CONVOLUTION = Family(
    r"conv(_transpose)?[123]d convolution(_backward)?",
    _taps,
    slack=16,  # Winograd and FFT kernels
    partial_sums=(PARTIAL_SUMS, WEIGHT_GRADIENT_PARTIAL_SUMS, 1),
    batched="input grad_output",
    one_dtype=True,
    motif=signature.CONVOLUTION,
)
PRODUCT = Family(
    r"mm _int_mm addmm linear matmul mv addmv v?dot addbmm", _inner, one_dtype=True, motif=signature.PRODUCT
)
BATCHED_PRODUCT = Family(
    r"bmm baddbmm", _inner, batched="self mat2 batch1 batch2", one_dtype=True, motif=signature.PRODUCT
)
_POOLED = "self input grad_output indices"

_FAMILIES = (
    ELEMENTWISE,
    REDUCTION,
    ATTENTION,
    ATTENTION_BACKWARD,
    CONVOLUTION,
    PRODUCT,
    BATCHED_PRODUCT,
    Family(r"(native_)?layer_norm (_fused_)?rms_norm", _normalised, slack=2, outputs=1),
    Family(
        r"(native_layer|_fused_rms)_norm_backward",
        _normalised,
        slack=2,
        roundings=2,
        narrow_parameter_sums=True,
    ),
    Family(
        r"(native_)?(batch|group)_norm instance_norm _native_batch_norm_legit_no_training",
        _normalised,
        slack=2,
        roundings=1,
        outputs=1,
        batched="input",
    ),
    Family(
        r"native_(batch|group)_norm_backward",
        _normalised,
        slack=2,
        roundings=2,
        batched="input grad_out mean rstd",
    ),
    Family(r"_?(log_)?softmax _safe_softmax _(log_)?softmax_backward_data cumsum logcumsumexp", _along_dim),
    Family(r"cumprod", _along_dim, narrow_sum=True),
    Family(r"prod", _folded, roundings=4, narrow_sum=True),
    Family(
        r"(adaptive_)?max_pool[123]d(_with_indices)? _?(adaptive_)?avg_pool[123]d", _window, batched=_POOLED
    ),
    Family(
        r"(max_pool[23]d_with_indices|(adaptive_max|avg|_adaptive_avg)_pool[23]d)_backward",
        _window,
        narrow_sum=True,
        batched=_POOLED,
    ),
    Family(r"_?upsample_nearest(_exact)?[123]d", arithmetic=False, batched=_POOLED),
    Family(r"upsample_(linear1|bilinear2|bicubic2|trilinear3)d", _interpolated, roundings=2, batched=_POOLED),
    Family(r"upsample_(linear1|bilinear2|bicubic2|trilinear3)d_backward", _interpolated, roundings=4),
    Family(
        r"""embedding(_dense)?_backward index_add scatter_add _?upsample_nearest(_exact)?[123]d_backward
        (reflection|replication)_pad[123]d_backward col2im""",
        _collisions,
        narrow_sum=True,
    ),
    Family(
        r"""(mse|l1|smooth_l1|huber|soft_margin)_loss(_backward)? cosine_similarity cross_entropy_loss
        binary_cross_entropy(_backward|_with_logits)? nll_loss(2d|_nd)?(_forward|_backward)?""",
        _folded,
        roundings=3,
        outputs=1,
    ),
    Family(r"sort argsort topk kthvalue median cummax cummin histc", arithmetic=False),
    Family(
        r"""cat concat concatenate stack [hvd]stack clone _to_copy embedding index_select gather flip roll
        rot90 repeat tile tril triu diag_embed pad constant_pad_nd (reflection|replication)_pad[123]d im2col
        pixel_(un)?shuffle channel_shuffle (slice|select|diagonal)_(backward|scatter)""",
        arithmetic=False,
    ),
)


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str], Family]]:
    return [(re.compile("|".join(family.names.split())), family) for family in _FAMILIES]


def listed_family(name: str) -> Family | None:
    """Returns the family that lists an op's name, given without `aten::`, or None."""
    return next((family for pattern, family in _patterns() if pattern.fullmatch(name)), None)
