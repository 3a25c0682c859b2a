"""A gate compares the answers of a custom op that has no reference."""

import pytest
import torch

import farm
from farm.core.answers import Answer, disagreement
from farm.core.checks import Tolerance
from farm.measure.answer_summary import _project
from tests.simulated_nights import Machine, gemms, verdict_of

LIBRARY = """
import time, torch

@torch.library.custom_op("ours::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.004)
    return {}
"""
VALUES = torch.randn(256, 300, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
MASK = torch.ones(256, 300, dtype=torch.bool).triu()


def answer(output, limit=1e-5, inputs="a", options=""):
    sums, allowances = map(list, zip(*_project(output, Tolerance(limit, 4 * limit)), strict=True))
    return Answer(inputs, options, [str(output.shape)], sums, allowances).as_column()


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3, 1e6])
def test_another_rounding_is_the_same_answer(scale):
    one, other = (VALUES * scale).bfloat16(), ((VALUES * scale / 3).bfloat16() * 3)
    assert disagreement(answer(one, 0.01), answer(other, 0.01)) is None


@pytest.mark.parametrize(
    ("base", "new"),
    [
        (VALUES, VALUES * 1.001),
        (VALUES, VALUES.flip(1)),
        (VALUES, VALUES[1:]),
        (VALUES, VALUES.flatten().index_fill(0, torch.tensor(777), 9).view_as(VALUES)),
        (VALUES.masked_fill(MASK, -1e9), (VALUES * 1.01).masked_fill(MASK, -1e9)),
        (VALUES.masked_fill(MASK, -torch.inf), VALUES.masked_fill(MASK, 0)),
        (VALUES * 0, VALUES),
    ],
)
def test_a_change_is_found(base, new):
    assert disagreement(answer(base), answer(new))


def test_only_a_setting_loosens_the_limits():
    assert disagreement(answer(VALUES), answer(VALUES.half(), 0.01))
    assert not disagreement(answer(VALUES), answer(VALUES.half(), 0.01, options="tf32"))


def test_a_night_keeps_the_answer_until_another_is_accepted(tmp_path):
    machine = Machine(tmp_path, gemms(3))

    def verdict(column):
        machine.columns = {0: {"answer": column}}
        return verdict_of(machine.night(), 0).verdict

    right, wrong = answer(VALUES), answer(-VALUES)
    assert [verdict(column) for column in (right, wrong, wrong)] == ["added", "broken", "broken"]
    assert verdict(right) == "fixed"
    assert verdict(wrong) == "broken"
    farm.accept(results=machine.results)
    assert verdict(wrong) in ("same", "undecided")
    assert verdict(right) == "broken"
    assert [verdict(column) for column in (None, answer(-VALUES, inputs="b"))] == ["incomparable"] * 2


def test_a_baseline_without_an_answer_gives_no_pass(tmp_path):
    machine = Machine(tmp_path, gemms(3))
    machine.night()
    machine.columns = {0: {"answer": answer(VALUES)}}
    assert [verdict_of(machine.night(), 0).verdict for _ in range(2)] == ["incomparable"] * 2
    farm.accept(results=machine.results)
    assert not verdict_of(machine.night(), 0).fails_gate


@pytest.mark.slow
def test_bisect_finds_the_commit_that_changed_the_answer(project, monkeypatch):
    commits = []
    for body in ("x * 3", "x / 7 * 21", "x * 3.01"):
        (project.folder / "library.py").write_text(LIBRARY.format(body))
        project.git("add", "library.py")
        project.git("commit", "-qm", f"Compute {body}")
        commits.append(project.git("rev-parse", "HEAD"))
    (project.folder / "list.txt").write_text("""ours::triple "[[40, 8]]" "['float']" "[[8, 1]]" "['']"\n""")
    monkeypatch.chdir(project.folder)
    settings = {"plugin": ["library.py"], "device": "cpu", "cache": project.folder / "cache"}
    (culprit,) = farm.bisect("list.txt", good=commits[0], bad="HEAD", **settings).cases
    assert (culprit.verdict, culprit.commit) == ("broken", commits[2])
    assert "differs from the base's" in culprit.note
