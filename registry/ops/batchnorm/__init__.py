"""Batch normalization: training, inference and backward, spatial or per activation.

`-F 1` trains (`fwd`), `-F 2` infers (`infer`), and `-F 0 -b 1` is the backward pass. eps is 1e-5, and the momentum
is 0.1. Scale and bias are float32, except with `bnormfp16fp32` and `bnormbfp16fp32`, whose 16-bit parameters are
widened inside the timed call. Statistics and the parameters' gradients are always float32.

`-r 1` adds the running statistics, which `fwd` updates in place with the unbiased variance. `-s 1` adds `mean` and
`rstd`. Without these flags, `infer` and `bwd` compute the batch's statistics in the timed call. With `-I 1`, `infer`
receives `running_rstd` in place of the variance.

`-m 1` has a parameter for each channel. `-m 0` has one for each activation, laid out as one image. The BOO dialect
runs `-m 1` whatever the line says. `-f` applies an activation, and then `-A` and `-B` blend the main output with the
input `old`. PyTorch runs those two steps as separate kernels.

On a GPU, the kernel is the one that `F.batch_norm` picks. The tolerance grows by one float32 rounding for every 64
values that are summed, because PyTorch's channels-last CPU kernel keeps one running total on each thread.
"""

from registry.op import Op
from registry.ops.batchnorm import eager  # noqa: F401 (registers the implementation)
from registry.ops.batchnorm.parse import FLAGS, from_aten, parse
from registry.ops.batchnorm.reference import prepare, reference
from registry.ops.batchnorm.signature import COMMANDS, shrink

OP = Op(
    name="batchnorm",
    summary="Batch normalization, spatial or per activation, with an optional fused activation",
    commands=COMMANDS,
    directions=("fwd", "infer", "bwd"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=shrink,
    from_aten=from_aten,
    examples=(
        "bnorm -n 3 -c 4 -H 5 -W 6 -m 1 -F 1 -s 1 -r 1",
        "bnormfp16 -n 4 -c 3 -H 2 -W 5 -m 0 -F 1 -s 1 -r 1 -L NHWC",
        "bnormbfp16fp32 -n 2 -c 4 -D 3 -H 2 -W 5 -m 1 -F 1 -L NDHWC -f 3",
        "bnormbfp16 -n 3 -c 4 -H 5 -W 6 -m 1 -F 2 -r 1",
        "bnorm -n 3 -c 4 -H 2 -W 3 -m 0 -F 2 -r 1 -I 1 -A 0.5 -B 2",
        "bnormfp16 -n 3 -c 4 -H 5 -W 6 -m 1 -F 2",
        "bnorm -n 3 -c 4 -H 5 -W 6 -m 1 -b 1 -s 1 -L NHWC",
        "bnormfp16fp32 -n 3 -c 4 -H 5 -W 6 -m 1 -b 1",
        "bnormbfp16 -n 5 -c 3 -H 2 -W 4 -m 0 -b 1 -L NHWC",
        "bnormfp16 -n 3 -c 4 -H 5 -W 6 -m 1 -b 1 -s 1 -f 10 -x -0.5 -y 1",
    ),
)
