"""Which cases a KernelBench set gives, and which solutions answer them."""

import logging
from pathlib import Path

import pytest

import farm
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.inputs import reader
from farm.kernels.plugins import plugins_loaded
from farm.kernels.problem_sets.answer_names import targets_of
from farm.kernels.problem_sets.kernelbench import KernelBenchProblem
from farm.measure.memory import Room, too_large
from registry.implementations import select
from tests.checks import CPU, check, only_case

MODEL = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.sin()
def get_inputs():
    return [torch.rand(4, 8)]
"""


@pytest.fixture
def level1(tmp_path):
    (folder := tmp_path / "level1").mkdir()
    for name in ("1_Sine", "12_Sine"):
        (folder / f"{name}.py").write_text(MODEL)
    return str(folder)


def test_a_listed_problem_runs_only_as_it_is_listed(level1, tmp_path):
    (tmp_path / "list.txt").write_text("1_Sine --training false\n")
    found = farm.parse(tmp_path / "list.txt", problems=level1)
    assert [case.command for case in found.cases] == ["1_Sine --training false", "12_Sine --training true"]


def test_generated_samples_are_implementations(level1, tmp_path):
    (folder := tmp_path / "llm").mkdir()
    for sample in (0, 1):
        (folder / f"level_1_problem_1_sample_{sample}_kernel.py").write_text(MODEL)
    with plugins_loaded(Settings(problems=(level1,), solutions=(str(folder),))):
        for name in ("llm", "llm_sample_1"):
            check(case := only_case("1_Sine"), select(case, CPU, name)[1])
    settings = Settings(problems=(f"{level1}/12_Sine.py",), solutions=(str(folder),))
    with pytest.raises(FarmError, match="answers none"), plugins_loaded(settings):
        pass


@pytest.mark.parametrize(
    ("problems", "levels", "answered"),
    [
        (["level1/3_A", "level2/3_B"], [2, 1], ["3_B", "3_A"]),
        (["level1/3_A"], [2], [None]),
        (["mine/3_A"], [2], ["3_A"]),
        (["mine/3_A"], [1, 2], [None, None]),
        (["mine/3_A", "mine/3_B"], [1], [None]),
    ],
)
def test_a_generated_name_needs_one_problem_of_its_level(problems, levels, answered):
    known = [KernelBenchProblem(Path(path).name, "", f"/{path}.py") for path in problems]
    paths = [Path(f"/llm/level_{level}_problem_3_sample_0_kernel.py") for level in levels]
    names = [name for name, _ in targets_of(paths, known)]
    assert [None if name.startswith("level_") else name for name in names] == answered


def test_a_large_set_shows_progress(level1, monkeypatch, caplog):
    monkeypatch.setattr(reader, "_FILES_PER_NOTE", 1)
    monkeypatch.setattr(reader, "log", logging.getLogger("progress_of_test"))
    with caplog.at_level(logging.INFO, "progress_of_test"):
        farm.parse(problems=level1)
    assert "read 1 file of --problems" in caplog.text


def test_a_problem_that_is_too_large_gets_advice_that_works(level1):
    with plugins_loaded(Settings(problems=(level1,))):
        advice = str(too_large(only_case("1_Sine"), Room(device=1, host=None)))
    assert "problem's file" in advice and "--max-batch" not in advice
