"""Declares Liger's kernels as problems, for benchmarks/liger.py. LIGER_SOURCE names Liger's `src` folder."""

import os
import sys

import numpy as np
import torch
import torch.nn.functional as F
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from registry import problem


def tanh(x):
    """Returns the tanh of a block, as accurately as libdevice does."""
    return tl.tensor(interpreter.TensorHandle(np.tanh(x.handle.data), x.handle.dtype), x.type)


def convert(value, stock=interpreter._implicit_cvt):
    """Makes a float argument a float32 scalar, as on a GPU. The interpreter leaves it without `.to`."""
    if not isinstance(value, float):
        return stock(value)
    return tl.tensor(interpreter.TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)


interpreter._implicit_cvt = convert
# The interpreter has no libdevice. Liger binds these names when it is imported.
libdevice.tanh, libdevice.rsqrt = tanh, lambda x: tl.rsqrt(x)

sys.path.insert(0, os.environ["LIGER_SOURCE"])

from liger_kernel import ops  # noqa: E402

EPS = 1e-6
PROBABILITY, LOG_PROBABILITY = (0, 1), (-1e4, 0)


def matrix(rows=4, hidden=96, dtype=torch.float32):
    return (torch.randn(rows, hidden, dtype=dtype),)


def two_matrices(rows=4, hidden=96, dtype=torch.float32):
    return *matrix(rows, hidden, dtype), *matrix(rows, hidden, dtype)


def with_weight(rows=4, hidden=96, dtype=torch.float32):
    return *matrix(rows, hidden, dtype), torch.randn(hidden, dtype=dtype)


def with_weight_and_bias(rows=4, hidden=96, dtype=torch.float32):
    return *with_weight(rows, hidden, dtype), torch.randn(hidden, dtype=dtype)


def channels(batch=2, width=24, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in ((batch, 6, width), 6, 6)]


def dyt_inputs(rows=4, hidden=96, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype) for shape in ((rows, hidden), 1, hidden, hidden)]


def rope_inputs(tokens=4, heads=3, half=8, dtype=torch.float32):
    q, k = (torch.randn(1, tokens, count, 2 * half, dtype=dtype) for count in (heads, 1))
    angles = torch.randn(1, tokens, half, dtype=dtype)
    return q, k, angles.cos(), angles.sin()


def labelled(rows=4, vocab=96, dtype=torch.float32):
    return *matrix(rows, vocab, dtype), torch.randint(vocab, (rows,))


def probabilities(rows=4, vocab=96, dtype=torch.float32):
    return [logits.softmax(-1) for logits in two_matrices(rows, vocab, dtype)]


def log_probabilities(rows=4, vocab=96, dtype=torch.float32):
    return [logits.log_softmax(-1) for logits in two_matrices(rows, vocab, dtype)]


def kl_inputs(rows=4, vocab=96, dtype=torch.float32):
    return log_probabilities(rows, vocab, dtype)[0], probabilities(rows, vocab, dtype)[0]


@problem(inputs=with_weight)
def liger_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, EPS)


@liger_rms_norm.implementation(name="liger")
def _(x, weight):
    return ops.LigerRMSNormFunction.apply(x, weight, EPS)


@problem(inputs=with_weight_and_bias)
def liger_layer_norm(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias, EPS)


@liger_layer_norm.implementation(name="liger")
def _(x, weight, bias):
    return ops.LigerLayerNormFunction.apply(x, weight, bias, EPS)


@problem(inputs=channels)
def liger_group_norm(x, weight, bias):
    return F.group_norm(x, 2, weight, bias, EPS)


@liger_group_norm.implementation(name="liger")
def _(x, weight, bias):
    return ops.LigerGroupNormFunction.apply(x, weight, bias, 6, 2, EPS)


@problem(inputs=two_matrices)
def liger_swiglu(a, b):
    return F.silu(a) * b


@liger_swiglu.implementation(name="liger")
def _(a, b):
    return ops.LigerSiLUMulFunction.apply(a, b)


@problem(inputs=two_matrices)
def liger_geglu(a, b):
    return F.gelu(a, approximate="tanh") * b


@liger_geglu.implementation(name="liger")
def _(a, b):
    return ops.LigerGELUMulFunction.apply(a, b)


@problem(inputs=rope_inputs)
def liger_rope(q, k, cos, sin):
    def rotate(x):
        first, second = x.chunk(2, -1)
        c, s = cos[:, :, None], sin[:, :, None]
        return torch.cat([first * c - second * s, second * c + first * s], -1)

    return rotate(q), rotate(k)


@liger_rope.implementation(name="liger")
def _(q, k, cos, sin):
    # Liger rotates in place, and takes the heads before the tokens.
    q, k = (x.clone().transpose(1, 2) for x in (q, k))
    q, k = ops.LigerRopeFunction.apply(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))
    return q.transpose(1, 2), k.transpose(1, 2)


@problem(inputs=labelled)
def liger_cross_entropy(logits, target):
    return F.cross_entropy(logits, target)


@liger_cross_entropy.implementation(name="liger")
def _(logits, target):
    # Liger keeps the gradient in the logits, and zeroes their ignored rows even if no gradient is needed.
    return ops.LigerCrossEntropyFunction.apply(logits.clone(), target, None)[0]


@problem(inputs=kl_inputs, domain={"log_q": LOG_PROBABILITY, "p": PROBABILITY})
def liger_kl_div(log_q, p):
    return F.kl_div(log_q, p, reduction="batchmean")


@liger_kl_div.implementation(name="liger")
def _(log_q, p):
    return ops.LigerKLDivLossFunction.apply(log_q, p)


@problem(inputs=log_probabilities, domain={"log_q": LOG_PROBABILITY, "log_p": LOG_PROBABILITY})
def liger_jsd(log_q, log_p):
    log_mean = torch.logaddexp(log_p, log_q) - 0.6931471805599453
    return (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum() / (2 * len(log_q))


@liger_jsd.implementation(name="liger")
def _(log_q, log_p):
    return ops.LigerJSDFunction.apply(log_q, log_p)


@problem(inputs=probabilities, domain={"p": PROBABILITY, "q": PROBABILITY})
def liger_tvd(p, q):
    return (p - q).abs().sum() / (2 * len(p))


@liger_tvd.implementation(name="liger")
def _(p, q):
    return ops.LigerTVDLossFunction.apply(p, q)


@problem(inputs=matrix)
def liger_softmax(x):
    return x.softmax(-1)


@liger_softmax.implementation(name="liger")
def _(x):
    return ops.LigerSoftmaxFunction.apply(x)


@problem(inputs=dyt_inputs)
def liger_dyt(x, alpha, gamma, beta):
    return gamma * torch.tanh(alpha * x) + beta


@liger_dyt.implementation(name="liger")
def _(x, alpha, gamma, beta):
    return ops.LigerDyTFunction.apply(x, alpha, gamma, beta)


@problem(inputs=matrix)
def liger_sparsemax(x):
    ranks = torch.arange(1, x.shape[-1] + 1, device=x.device)
    thresholds = (x.sort(descending=True).values.cumsum(-1) - 1) / ranks
    return (x - thresholds.amax(-1, keepdim=True)).relu()


@liger_sparsemax.implementation(name="liger")
def _(x):
    return ops.LigerSparsemaxFunction.apply(x, -1)


@problem(inputs=matrix)
def liger_relu_squared(x):
    return x.relu().square()


@liger_relu_squared.implementation(name="liger")
def _(x):
    return ops.LigerReLUSquaredFunction.apply(x)
