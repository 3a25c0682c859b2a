"""An implementation of an existing op, with a knob to tune.

echo 'gemm -m 512 -n 512 -k 512' | farm run - --plugin examples/blocked_gemm.py --implementation all
"""

import torch

from registry import Unsupported, implementation


@implementation("gemm", name="blocked", target="cpu", level=20, space={"block": [64, 32, 128]})
def build(gemm, target, block):
    plain = len(gemm.inputs()) == 2 and gemm.alpha == 1 and not gemm.activation and not gemm.out_dtype
    if gemm.direction != "fwd" or not plain:
        raise Unsupported("plain forward products only")
    (output,) = gemm.outputs()
    return lambda a, b: output.arrange(torch.cat([rows @ b for rows in a.split(block, -2)], -2))
