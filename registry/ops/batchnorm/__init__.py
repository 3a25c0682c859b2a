"""Batch normalization: training, inference and backward, spatial or per activation."""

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
