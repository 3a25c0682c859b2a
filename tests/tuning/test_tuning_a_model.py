"""Capture, search, ranges, judgement, export and apply, as a user runs them."""

import json

import pytest
import torch

import farm as api
from farm.store.database.reading import read_database
from tests.command_line import QUICK, farm

pytestmark = pytest.mark.slow

# The default has to lose on any machine, so this file makes it slow: in a model, and as a case.
MODEL = """
import time
import torch
from registry import implementation

def product(a, b):
    return torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))

def slow(a, b):
    return time.sleep(0.003) or product(a, b)

implementation("aten::mm", name="slow")(lambda case, target: slow)

@implementation("aten::mm", name="quick", drop_in=True)
def quick(case, target):
    return (lambda a, b: time.sleep(0.01) or product(a, b)) if case.output_shape[0] == 23 else product

def make():
    global library
    library = torch.library.Library("aten", "IMPL")
    library.impl("mm", slow, "CPU")
    weight = torch.randn(8, 16)
    return lambda x: [x[:rows] @ weight for rows in range(12, 25)], torch.randn(24, 8)
"""


def test_a_model_is_tuned_at_a_few_sizes_and_served_at_those_where_that_was_shown_to_win(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    options = ("--plugin", "model.py", "--implementation", "quick", "--repeats", 1, "--winner-checks", 5)
    report = farm(
        "tune", "model.py:make", "--name", "t", "--workers", 1, *options, *QUICK, cwd=tmp_path
    ).stdout
    assert "model.py:make, as measured" in report
    assert "Left to ranges: 11 sizes, of which a winner serves 4" in report
    (gain,) = json.loads((tmp_path / "results/t/run.json").read_text())["model"]
    assert 1.2 < gain["low"] <= gain["speedup"] <= gain["high"]
    assert gain["cases_us"] > 13 * 3000

    api.export(tmp_path / "results/t", tmp_path / "tuning.csv")
    ranges = [
        (size_range.low, size_range.high)
        for entry in read_database(tmp_path / "tuning.csv").entries
        for size_range in entry.ranges or ()
    ]
    assert ranges == [(13, 16)]
    served = []
    with api.apply(tmp_path / "tuning.csv", plugin=tmp_path / "model.py") as applied:
        for rows in range(8, 30):
            hits = applied.hits
            torch.ones(rows, 8) @ torch.ones(8, 16)
            served += [rows] * (applied.hits - hits)
    assert served == [12, 13, 14, 15, 16, 24]
    api.write_report(tmp_path / "results/t", tmp_path / "report.html")
    assert "model.py:make, as measured" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("registry_file", ["registry.py", "registry/__init__.py"])
def test_a_model_may_have_its_own_registry_module(tmp_path, registry_file):
    (tmp_path / registry_file).parent.mkdir(exist_ok=True)
    (tmp_path / registry_file).write_text("WIDTH = 37")
    (tmp_path / "model.py").write_text(
        "import torch\nfrom registry import WIDTH\n"
        "def make(): return torch.mm, (torch.randn(4, WIDTH), torch.randn(WIDTH, 8))"
    )
    farm("tune", "model.py:make", "--name", "t", "--workers", 1, "--trials", 1, *QUICK, cwd=tmp_path)
    api.export(tmp_path / "results/t", tmp_path / "tuning.csv")
    (entry,) = read_database(tmp_path / "tuning.csv").entries
    assert entry.case().inputs()[0].shape == (4, 37)


def test_models_and_lists_do_not_mix(tmp_path):
    with pytest.raises(api.FarmError, match="in separate runs"):
        api.autotune([lambda: None, tmp_path / "list.txt"])
