"""Max and average pooling, in 2D and 3D.

The modes are `max`, `avg` and `avg_in`, which counts the padding. The shape is `--input 8x64x56x56[,strides or
layout]` or the old `-n -c -H -W`, but not a mix of the two. `-v` is the stride of the height, and `-u` that of the
width. `y` has the dimension order of `x`, unless `--output` says otherwise. The indices of max pooling count within
one flattened channel.

`-z same` gives `ceil(size / stride)` results, and puts any odd element of padding behind. Padding that is uneven, or
over half the window, is a separate step inside the timed call. An empty output, overlapping strides, and padding as
large as the window are rejected.

On a CPU, two kinds of 16-bit case are converted to float32 inside the timed call. A 3D average has no 16-bit kernel.
A backward pass in which more than 4 windows overlap would round after each window.
"""

from registry.op import Op
from registry.ops.pool import eager  # noqa: F401 (registers the implementation)
from registry.ops.pool.parse import FLAGS, parse
from registry.ops.pool.reference import prepare, reference
from registry.ops.pool.signature import COMMANDS, Pool

OP = Op(
    name="pool",
    summary="2D and 3D max and average pooling",
    commands=COMMANDS,
    directions=("fwd", "bwd"),
    flags=FLAGS,
    parse=parse,
    reference=reference,
    prepare=prepare,
    shrink=Pool.with_batch_at_most,
    examples=(
        "pool --input 2x3x9x8 -y 3 -x 2 -p 1 -v 2",
        "poolfp16 --input 2x5x7x6,NHWC -p 1 -q 1 -u 2 -m avg",
        "poolbfp16 -n 2 -c 3 -H 6 -W 7 -p 1 -m avg_in",
        "poolfp16 --input 2x3x5x4x6,NDHWC -Z 2 -s 2 -q 1",
        "poolbfp16 -d 3 -n 2 -c 2 -D 2 -H 5 -W 4 -o 1 -m avg",
        "pool --input 2x3x6x5,200x50x8x1 --output 2x3x6x5,CHWN -y 2 -x 4 -z same -m avg",
        "pool --input 2x3x6x5,NHWC -p 2 -v 2",
    ),
)
