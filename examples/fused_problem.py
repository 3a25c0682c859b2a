"""farm run - --plugin examples/fused_problem.py --implementation all <<< "gated_norm --rows {1,16,128}" """

import torch

from registry import problem


def inputs(rows=128, hidden=1024, dtype=torch.bfloat16):
    return torch.randn(rows, hidden, dtype=dtype), torch.randn(rows, hidden, dtype=dtype)


@problem(inputs=inputs)
def gated_norm(x, gate):
    return torch.nn.functional.rms_norm(x * gate.sigmoid(), x.shape[-1:], eps=1e-6)


@gated_norm.implementation
def by_hand(x, gate):
    y = x.float() * gate.sigmoid()
    return (y * (y.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


@gated_norm.implementation(space={"rows": [16, 4, 64]})
def in_blocks(x, gate, rows):
    return torch.cat([by_hand(*each) for each in zip(x.split(rows), gate.split(rows), strict=True)])
