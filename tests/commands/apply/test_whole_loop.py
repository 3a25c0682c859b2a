"""Capture, tune, export and apply, as a user runs them."""

import pytest
import torch
from torch import nn

import farm as api
from tests.command_line import QUICK, farm

pytestmark = pytest.mark.slow

# The default has to lose on any machine, so a plugin makes it a slow one.
SLOW_DEFAULT = """
import time
from registry import implementation
from registry.ops.conv import eager

@implementation("conv", name="slow")
def build(conv, target):
    function = eager.build(conv, target)
    return lambda *inputs: time.sleep(0.005) or function(*inputs)
"""


def test_a_captured_models_winners_serve_that_model(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(4, 8, 1), nn.ReLU()), torch.randn(2, 4, 6, 6)
    api.capture(model, x, backward=False).write(tmp_path / "model.txt")
    (tmp_path / "slow.py").write_text(SLOW_DEFAULT)
    options = ("--plugin", "slow.py", "--knob", "kernel=gemm", "--implementation", "drop_in", "--repeats", 1)
    report = farm(
        "tune", "model.txt", "--name", "t", "--device", "cpu", "--workers", 1, *options, *QUICK, cwd=tmp_path
    )
    assert "2 cases: 1 faster, 1 not searched" in report.stdout
    assert "No candidate was tried for 1 case" in report.stdout
    api.export(tmp_path / "results" / "t", tmp_path / "tuning.parquet")
    with api.apply(tmp_path / "tuning.parquet") as applied:
        y = model(x)
    torch.testing.assert_close(y, model(x))
    assert (applied.hits, applied.misses, applied.unused) == (1, 0, [])
