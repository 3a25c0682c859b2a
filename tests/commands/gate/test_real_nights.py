"""The command, on real slots."""

import pandas as pd
import pytest

from tests.command_line import QUICK, farm, json_lines

pytestmark = pytest.mark.slow

PLUGIN = """
import os, time
from registry import implementation

@implementation("gemm", name="planted")
def build(signature, target):
    def gemm(a, b):
        planted = "PLANTED" in os.environ
        time.sleep(0.2 if planted and signature.m == 1 else 0.002)
        return a @ b + (planted and signature.m == 2)
    return gemm
"""


def test_a_night_catches_a_slowdown_and_a_wrong_answer(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "list.txt").write_text("".join(f"gemm -m {m} -n 8 -k 8\n" for m in (1, 2)))
    nightly = ("nightly", "list.txt", "--plugin", "plugin.py", "--device", "cpu", "--workers", 1, *QUICK)
    assert "first night" in farm(*nightly, "--name", "a", cwd=tmp_path).stdout
    second = farm(*nightly, "--name", "b", "--format", "json", cwd=tmp_path, env={"PLANTED": "1"}, expect=1)
    assert [(case["line"], case["verdict"]) for case in json_lines(second.stdout)] == [
        (1, "regressed"),
        (2, "broken"),
    ]
    assert "farm accept results/b" in second.stderr
    slow = pd.read_parquet(tmp_path / "results/b/results.parquet").query("line == 1")
    assert slow["process"].nunique() == len(slow) >= 4 and (slow["control_us"] > 0).all()
    assert farm("compare", "a", "b", "--format", "json", cwd=tmp_path, expect=1).stdout == second.stdout
    assert "Roofline" in (tmp_path / "results/b/report.html").read_text()
