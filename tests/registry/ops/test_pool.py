import itertools
import math
import random

import numpy as np
import pytest

from registry import ParseError, parse_command
from registry.catalog import op_named
from tests.checks import only_case
from tests.naive import assert_reference_gives, drawn, keys


def test_v_is_the_height_stride_and_both_directions_run():
    forward, backward = parse_command("pool --input 2x3x9x9 -v 3 -u 2")
    assert (forward.output_shape, backward.output_shape) == ((2, 3, 3, 4), (2, 3, 9, 9))


@pytest.mark.parametrize(
    "lines",
    [
        ("pool -n 2 -c 3 -H 8 -W 6 -D 0", "pool -W 2x3x8x6,144x48x6x1 -M 1 -Z 0", "pool -W 2x3x8x6,nchw"),
        ("pool -W 2x3x8x6,NHWC", "pool -W 2x3x8x6,144x1x18x3 -O 2x3x6x4,NHWC"),
        ("pool -d 3 -n 2 -D 4 --in_h 8 -W 6", "pool -W 2x3x4x8x6"),
        ("pool", "pool -W 100x3x32x32", "pool -z valid -p 1"),
        ("pool -z same", "pool -p 1 -q 1"),
        ("pool -m avg", "pool -m avg_in"),
        ("pool -F 1", "pool -F 1 -D 100x3x32x32,NHWC"),
    ],
)
def test_spellings_share_a_key(lines):
    assert len(keys(*lines)) == 1


def test_gradients_take_their_own_layouts():
    case = only_case("pool -W 2x3x4x4 -D 2x3x4x4,NHWC -H 2x3x2x2,CHWN -m avg -F 2")
    assert (case.inputs()[0].strides, case.outputs()[0].strides) == ((1, 8, 4, 2), (48, 1, 12, 3))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-W 2x3x4", "4 or 5 sizes"),
        ("-W 2x3x4x4,1x2", "4 strides"),
        ("-W 2x3x4x4,48x8x4x1", "overlap"),
        ("-W 2x3x4x4,NDHWC", "does not fit a tensor of rank 4"),
        ("-W 2x3x4x4 -n 8", "use one form"),
        ("-W 2x3x4x4 -d 3", "-d 3 does not fit"),
        ("-W 2x3x4x4 -O 2x3x4x4", r"needs \(2, 3, 2, 2\)"),
        ("-H 2", "output would be empty"),
        ("-p 3", "below the window"),
        ("-u 0", "stride .* must be 1 or more"),
    ],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"pool {flags}")


@pytest.mark.parametrize("seed", range(48))
def test_reference_matches_loops(seed):
    rng = random.Random(seed)
    mode, rank, same = ("max", "avg", "avg_in")[seed % 3], rng.choice([2, 3]), rng.random() < 0.3
    window, stride = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(2))
    padding = [rng.randrange(size) for size in window]
    size = [rng.randint(max(1, f - 2 * p), 5) for f, p in zip(window, padding, strict=True)]
    flags = [
        f"-{letter} {value}"
        for letters, values in (("Zyx", window), ("svu", stride), ("opq", padding))
        for letter, value in zip(letters[-rank:], values, strict=True)
    ]
    out = [(size[i] + 2 * padding[i] - window[i]) // stride[i] + 1 for i in range(rank)]
    if same:
        out = [math.ceil(size[i] / stride[i]) for i in range(rank)]
        padding = [max((out[i] - 1) * stride[i] + window[i] - size[i], 0) // 2 for i in range(rank)]
    letters = "NCHW" if rank == 2 else "NCDHW"
    layout = rng.choice([letters, f"N{letters[2:]}C", "".join(rng.sample(letters, rank + 2))])
    forward, backward = parse_command(
        f"pool{rng.choice(['', 'fp16', 'bfp16'])} -W 2x2x{'x'.join(map(str, size))},{layout} "
        f"{' '.join(flags)} -m {mode} {'-z same' * same}"
    )
    (x,), (dy, *indices) = drawn(forward), drawn(backward)
    y, dx = np.zeros((2, 2, *out)), np.zeros(x.shape)
    for at in np.ndindex(y.shape):
        starts = [at[2 + i] * stride[i] - padding[i] for i in range(rank)]
        spans = [range(max(starts[i], 0), min(starts[i] + window[i], size[i])) for i in range(rank)]
        members = [at[:2] + place for place in itertools.product(*spans)]
        if mode == "max":
            y[at] = max(x[member] for member in members)
            chosen = at[:2] + np.unravel_index(indices[0][at], size)
            assert chosen in members
            dx[chosen] += dy[at]
            continue
        divisor = len(members) if mode == "avg" else math.prod(window)
        for member in members:
            y[at] += x[member] / divisor
            dx[member] += dy[at] / divisor
    assert_reference_gives(forward, [x], y)
    assert_reference_gives(backward, [dy, *indices], dx)
    small = op_named("pool").shrink(forward, 1)
    assert parse_command(small.command()) == (small,)
    assert small.inputs()[0].extent == x[0].size
