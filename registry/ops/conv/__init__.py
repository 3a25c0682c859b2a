"""Convolution: 1D to 3D, grouped, dilated and transposed.

`-F` is a bit mask of the directions `fwd` (1), `bwd` (2) and `wrw` (4), and its default 0 asks for all three. `-F 8`
to `-F 10`, or `-F 7` in the BOO dialect, give the direction `bias`. With `-b 1` in the MIOpen dialect, `bwd` and
`wrw` also return the bias gradient.

`-m trans` transposes the convolution. `-I`, `-f` and `-O` give each tensor its own layout. A 1D case uses the height
flags. `-M 0` allows TF32.

int8 gives exact int32 results. PyTorch has no such convolution, so its implementation gathers patches and
multiplies. If oneDNN lacks a 16-bit dtype on a CPU, backward and transposed cases go through float32 inside the
timed call, because PyTorch would otherwise sum in 16 bits.

Vectorised channels (`-Z 1`), cast types, 8-bit floats and the backward passes of int8 are unsupported.
"""

from dataclasses import replace

from registry.op import Op
from registry.ops.conv import drop_in, eager  # noqa: F401 (they register the implementations)
from registry.ops.conv.from_aten import from_aten, to_aten
from registry.ops.conv.parse import FLAGS, parse
from registry.ops.conv.reference import reference, slices, unfolded_image_bytes
from registry.ops.conv.signature import COMMANDS

OP = Op(
    name="conv",
    summary="1D to 3D convolution: grouped, dilated, transposed, with bias",
    commands=COMMANDS,
    directions=("fwd", "bwd", "wrw", "bias"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    slices=slices,
    shrink=lambda conv, max_batch: replace(conv, batch=min(conv.batch, max_batch)),
    scratch_bytes=unfolded_image_bytes,
    from_aten=from_aten,
    to_aten=to_aten,
    examples=(
        "conv -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p 1 -u 2 -b 1 -F 0",
        "convfp16 -n 3 -c 8 -H 7 -W 9 -k 4 -g 2 -l 2 -p 2 -q 1 -I NHWC -f NHWC -O NHWC -F 0",
        "convbfp16 -n 2 -c 4 -H 6 -W 6 -k 6 -z same -O NHWC -F 10",
        "conv -n 2 -c 3 -H 11 -k 4 -y 3 -u 2 -I NHC -f NCH -O NHC -F 0",
        "conv -_ 3 -n 2 -c 2 -! 5 -H 6 -W 4 -k 3 -@ 2 -# 2 -$ 1 -I NDHWC -f NDHWC -O NDHWC -F 0",
        "conv -m trans -n 2 -c 4 -H 4 -W 5 -k 6 -u 2 -v 3 -Y 1 -X 2 -p 1 -g 2 -b 1 -I CHWN -F 0",
        "conv -n 2 -c 4 -H 5 -W 5 -k 4 -M 0 -F 1",
        "convint8 -n 2 -c 8 -H 7 -W 6 -k 4 -g 2 -p 1 -u 2 -j 2 -b 1 -F 1",
        "convint8 -m trans -n 2 -c 4 -H 3 -W 4 -k 6 -g 2 -u 2 -Y 1 -p 3 -l 2 -O NHWC -F 1",
    ),
)
