import itertools
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from registry import ParseError, Unsupported, parse_command
from tests import naive
from tests.checks import built_in, check, only_case

# Per axis: input size, filter size, padding, stride, dilation and output padding.
AXIS_FLAGS = {"d": "!@$#^%", "h": "HypulY", "w": "WxqvjX"}


class Problem:
    """A random convolution, and its results from one loop over every product."""

    def __init__(self, rng, rank, mode, pad_mode):
        self.rng, self.transposed = rng, mode == "trans"
        self.n, self.groups, self.bias = rng.randint(1, 2), rng.randint(1, 3), rng.randint(0, 1)
        self.c, self.k = self.groups * rng.randint(1, 3), self.groups * rng.randint(1, 2)
        widest_gap = rng.choice([1, 2])
        axes = [self._random_axis(widest_gap) for _ in range(rank)]
        letters = {1: "h", 2: "hw", 3: "dhw"}[rank]
        layouts = ["NC" + letters, "N" + letters + "C", "C" + letters + "N"]
        words = [f"-_ {rank} -n {self.n} -c {self.c} -k {self.k} -g {self.groups} -b {self.bias}"]
        words += [f"-m {mode} -z {pad_mode}", *(f"-{flag} {rng.choice(layouts)}" for flag in "IfO")]
        for letter, axis in zip(letters, axes, strict=True):
            words += [f"-{flag} {value}" for flag, value in zip(AXIS_FLAGS[letter], axis, strict=True)]
        self.flags = " ".join(words)

        self.size, self.taps, self.pad, self.stride, self.gap, extra = np.array(axes).T
        if not self.transposed and ((self.gap == 1).all() or (self.taps == 1).all()):
            remainder = self.size % self.stride
            same = np.maximum(self.taps - np.where(remainder, remainder, self.stride), 0) // 2
            self.pad = {"default": self.pad, "valid": 0 * self.pad, "same": same}[pad_mode]
        span = self.gap * (self.taps - 1) + 1
        if self.transposed:
            self.out_size = (self.size - 1) * self.stride + span - 2 * self.pad + extra
        else:
            self.out_size = (self.size + 2 * self.pad - span) // self.stride + 1

    def _random_axis(self, widest_gap):
        taps, stride, gap = self.rng.randint(1, 3), self.rng.randint(1, 3), self.rng.randint(1, widest_gap)
        size = gap * (taps - 1) + self.rng.randint(1, 3)
        pad = self.rng.randint(0, min(2, (size - 1) // 2 + 1 - self.transposed))
        return size, taps, pad, stride, gap, self.rng.randrange(stride)

    def products(self):
        """The indices into x, w and y of every product, for all images at once."""
        c_each, k_each = self.c // self.groups, self.k // self.groups
        coarse, fine = (self.size, self.out_size) if self.transposed else (self.out_size, self.size)
        for place, tap in itertools.product(np.ndindex(*coarse), np.ndindex(*self.taps)):
            reached = place * self.stride + tap * self.gap - self.pad
            if (reached < 0).any() or (reached >= fine).any():
                continue
            for g, i, o in np.ndindex(self.groups, c_each, k_each):
                c, k = g * c_each + i, g * k_each + o
                if self.transposed:
                    yield (..., c, *place), (c, o, *tap), (..., k, *reached)
                else:
                    yield (..., c, *reached), (k, i, *tap), (..., k, *place)

    def loop(self, x=None, w=None, dy=None, bias=None):
        if dy is None:
            y = np.zeros((self.n, self.k, *self.out_size))
            for at_x, at_w, at_y in self.products():
                y[at_y] += x[at_x].astype(float) * float(w[at_w])
            for k in range(self.k if self.bias else 0):
                y[:, k] += bias[k]
            return [y]
        dbias = np.array([dy[:, k].sum() for k in range(self.k)])
        if x is None and w is None:
            return [dbias]
        channels = (self.c, self.k // self.groups) if self.transposed else (self.k, self.c // self.groups)
        result = np.zeros((self.n, self.c, *self.size) if x is None else (*channels, *self.taps))
        for at_x, at_w, at_y in self.products():
            if x is None:
                result[at_x] += dy[at_y] * w[at_w]
            else:
                result[at_w] += (dy[at_y] * x[at_x]).sum()
        return [result, dbias] if self.bias else [result]


@pytest.mark.parametrize("pad_mode", ["default", "same", "valid"])
@pytest.mark.parametrize("mode", ["conv", "trans"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_reference_and_kernel_against_a_naive_loop(seed, rank, mode, pad_mode):
    problem = Problem(random.Random(f"{seed}{rank}{mode}{pad_mode}"), rank, mode, pad_mode)
    lines = ("conv {} -F 0", "convint8 {} -F 1", "iree-boo-driver conv {} -F 7")
    cases = [case for line in lines for case in parse_command(line.format(problem.flags))]
    assert [case.direction for case in cases] == ["fwd", "bwd", "wrw", "fwd", "bias"]
    for case in cases:
        naive.assert_reference_agrees(case, problem.loop)
        assert check(case).severity <= 1
        assert only_case(case.command()) == case


@pytest.mark.parametrize(
    ("forw", "miopen", "boo"),
    [
        ("", "fwd bwd wrw", "fwd"),
        ("-F 0", "fwd bwd wrw", "fwd bwd wrw"),
        ("-F 5", "fwd wrw", "fwd wrw"),
        ("-F 7", "fwd bwd wrw", "bias"),
        ("-F 9", "wrw bias", "wrw bias"),
    ],
)
def test_directions_in_each_dialect(forw, miopen, boo):
    for dialect, directions in (("miopen", miopen), ("boo", boo)):
        assert [case.direction for case in parse_command(f"conv {forw}", dialect)] == directions.split()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-c 4 -k 6 -g 4", "-g 4 does not divide -k 6"),
        ("-H 2", "output would be empty"),
        ("-m trans -Y 1", "below the stride"),
        ("-_ 3 -I NHWC", "does not fit a tensor of rank 5"),
        ("-_ 3 -# 0", "3D conv needs 1 or more"),
    ],
)
def test_rejections(flags, cause):
    with pytest.raises(ParseError, match=cause):
        parse_command(f"conv {flags}")


@pytest.mark.parametrize(
    ("line", "reason"),
    [("convint8 -Z 1 -F 1", "vectorised"), ("convint8 -F 2", "no backward"), ("conv -U fp8 -F 1", "casts")],
)
def test_what_torch_lacks_is_unsupported(line, reason):
    with pytest.raises(Unsupported, match=reason):
        built_in(only_case(line))


@pytest.mark.parametrize(
    "flags", ["-c 1 -k 4 -y 1 -x 1", "-n 1 -c 5 -k 4 -H 3 -W 3 -I CHWN", "-c 4 -k 4 -g 4"]
)
def test_int8_products_with_a_dimension_of_one(flags):
    assert check(only_case(f"convint8 -n 2 -H 5 -W 5 {flags} -F 1")).max_error == 0


def test_16_bit_sums_stay_accurate_on_a_cpu_without_16_bit_instructions():
    script = """
from registry import parse_command
from tests.checks import check
for name in ("convfp16", "convbfp16"):
    for flags in ("-n 256 -H 8 -W 8 -b 1 -I NHWC", "-n 2 -y 15 -x 15", "-n 2 -y 15 -x 15 -m trans"):
        for case in parse_command(f"{name} -c 4 -k 4 {flags}"):
            assert check(case).severity <= 1
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[3], check=True)
