"""Calls of many ATen ops, written as a program would make them, and their cases."""

import torch
import torch.nn.functional as F

from farm import capture
from registry import parse_command


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _labels(x):
    return torch.zeros(len(x), dtype=torch.long)


def _per_channel(x):
    return x[0, :, 0, 0].contiguous()


def _batch_norm(x, training):
    statistics = [torch.ones(x.shape[1], dtype=x.dtype) for _ in range(2)]
    return F.batch_norm(x, *statistics, _per_channel(x), _per_channel(x), training)


def _attention(x, **options):
    kv = x[:, ::2] if options.get("enable_gqa") else x
    return F.scaled_dot_product_attention(x, kv, kv, **options)


UNARY = """abs acos acosh asin atan atanh ceil cos cosh digamma erf erfc erfinv exp exp2 expm1 floor frac lgamma
    log log10 log1p log2 logit neg reciprocal relu round rsqrt sigmoid sign sin sinc sqrt square tan tanh
    sum mean var std amax argmax argmin max min median norm tril triu"""
ACTIVATIONS = "gelu silu mish elu selu celu softplus hardswish hardsigmoid relu6 leaky_relu logsigmoid glu"
BINARY = (
    "add sub mul div pow atan2 maximum minimum remainder fmod floor_divide hypot logaddexp xlogy eq lt matmul"
)

# Each takes a tensor [batch, channels, side, side] with even channels and side.
PROGRAMS = {
    **{name: getattr(torch, name) for name in UNARY.split()},
    **{name: getattr(F, name) for name in ACTIVATIONS.split()},
    **{name: lambda x, name=name: getattr(torch, name)(x, x.mT) for name in BINARY.split()},
    "numbers": lambda x: (1 - x * 2.5 + 1) / 3 + x.clamp(-0.3, 0.7) + (x > 0.3) + x**3 + x % 0.3,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "div_floor": lambda x: torch.div(x, x.mT, rounding_mode="floor"),
    "select": lambda x: torch.where(x > 0, x, x.mT).masked_fill(x < 0, float("-inf")),
    "integers": lambda x: ((x.long() + 1) // 2 & 3).sum(1).float() * x[:, 0],
    "convert": lambda x: x.bfloat16().double().contiguous(memory_format=torch.channels_last),
    "reduce": lambda x: (x.sum((0, 2)), x.var(1), x.logsumexp(-1), x.prod(-1), x.cumsum(2), x.cumprod(2)),
    "choose": lambda x: (
        x.max(2),
        x.sort(),
        x.topk(2, 2),
        x.kthvalue(2),
        x.cummax(3),
        x.median(2),
        x.argmin(3),
    ),
    "softmax": lambda x: (x.softmax(-1), x.log_softmax(1), x.softmax(2, dtype=torch.float32)),
    "linear": lambda x: (
        F.linear(x, x[0, 0], x[0, 0, 0]),
        x[0, 0] @ x[0, 0, 0],
        torch.baddbmm(x[0], x[0], x[1]),
    ),
    "conv": lambda x: F.conv2d(x[..., ::2], x[:2, :, :3, :3], padding=1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:], x[0, 0, 0], x[0, 0, 1]),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:], x[0, 0, 0]),
    "group_norm": lambda x: F.group_norm(x, 2, _per_channel(x), _per_channel(x)),
    "instance_norm": F.instance_norm,
    "batch_norm": lambda x: (_batch_norm(x, True), _batch_norm(x, False)),
    "max_pool": lambda x: (F.max_pool2d(x, 3, 2, 1), F.adaptive_max_pool2d(x, 3), F.max_pool3d(x[None], 2)),
    "avg_pool": lambda x: (F.avg_pool2d(x, 3, 1, 1), F.adaptive_avg_pool2d(x, 3)),
    "resize": lambda x: [
        F.interpolate(x, scale_factor=1.5, mode=m) for m in ("nearest", "bilinear", "bicubic")
    ],
    "move": lambda x: (
        torch.cat([x, x.mT], 1),
        torch.stack([x, x]),
        F.pad(x, (1, 2, 1, 0), "reflect"),
        x.flip(1),
    ),
    "embedding": lambda x: F.embedding(torch.zeros(x.shape[:3], dtype=torch.long), x[0, 0]),
    "gather": lambda x: (x.index_select(1, _labels(x)), x.gather(2, torch.zeros_like(x, dtype=torch.long))),
    "loss": lambda x: (F.cross_entropy(x.flatten(1), _labels(x)), F.mse_loss(x, x.mT)),
    "attention": lambda x: (_attention(x), _attention(x, is_causal=True, enable_gqa=True, scale=0.2)),
    "masked_attention": lambda x: _attention(x, attn_mask=x[:, :1].detach()),
}


def captured(name, dtype, shape=(2, 4, 6, 6)):
    """The capture of a program's forward and, where it has one, its backward."""
    x = torch.rand(shape).to(dtype).requires_grad_()
    backward = name not in ("argmax", "argmin", "eq", "lt", "floor_divide")
    return capture(Calls(PROGRAMS[name]), x, backward=backward)


def cases_in(result):
    return [case for command in result.commands for case in parse_command(command)]
