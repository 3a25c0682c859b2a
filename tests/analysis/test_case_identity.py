"""Different solutions of a problem are never taken for repeats of one kernel."""

from pathlib import Path
from xml.etree import ElementTree

import farm
from tests.simulated_nights import Machine
from tests.synthetic_runs import row, write_run

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return x * 2
def get_inputs(): return [torch.randn(4, 4)]
def get_init_inputs(): return []
"""
SOLUTION = """
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x): return x + x
"""


class Contest(Machine):
    """A Contest has two problems. Only Double has solutions, and each of them has a time of its own."""

    def __init__(self, folder):
        super().__init__(folder, [])
        self.times = {"reference": 1000.0, "quick": 100.0, "slow": 5000.0}
        self.wrong = set()
        files = {"problems/1_Double.py": PROBLEM, "problems/2_Alone.py": PROBLEM.replace("* 2", "* 3")}
        for name, text in (files | {"quick/1_Double.py": SOLUTION, "slow/1_Double.py": SOLUTION}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)

    def night(self, **settings):
        solutions = [str(self.folder / name) for name in ("quick", "slow")]
        return super().night(problems=[str(self.folder / "problems")], solutions=solutions, **settings)

    def time_us(self, job):
        return self.times[job.candidate.implementation]

    def row(self, job, kind):
        name = job.candidate.implementation
        self.factors = {job.line - 1: "mismatch"} if name in self.wrong else {}
        self.message = f"{name} is wrong"
        return super().row(job, kind)


def verdicts(comparison, problem):
    return {case.implementation: case.verdict for case in comparison.cases if problem in case.command}


def test_a_night_judges_each_solution_by_itself(tmp_path):
    contest = Contest(tmp_path)
    assert contest.night().ok
    contest.times["quick"], contest.wrong = 200.0, {"slow"}
    expected = {"reference": "same", "quick": "regressed", "slow": "broken"}
    assert verdicts(contest.night().comparison, "Double") == expected


def test_junit_has_a_test_for_each_solution_with_its_own_message(tmp_path):
    contest = Contest(tmp_path)
    contest.wrong = {"quick", "slow"}
    suite = ElementTree.parse(Path(contest.night(outputs=True).run.location) / "junit.xml")
    failures = {
        test.get("classname").rpartition(".")[2]: failure.text.splitlines()[0]
        for test in suite.iter("testcase")
        for failure in test.iter("failure")
    }
    assert failures == {"quick": "quick is wrong", "slow": "slow is wrong"}


def write_times(folder, times, **settings):
    rows = [
        row("Double", time_us + repeat / 100, implementation=name, repeat=repeat)
        for name, time_us in times.items()
        for repeat in range(4)
    ]
    return write_run(folder, rows, settings={"solutions": ("answers",), **settings})


def test_two_runs_are_compared_solution_by_solution(tmp_path):
    base = write_times(tmp_path / "base", {"reference": 100, "quick": 10})
    new = write_times(tmp_path / "new", {"reference": 100, "quick": 20})
    assert verdicts(farm.compare(base, new), "Double") == {"reference": "same", "quick": "regressed"}


def test_runs_of_one_named_solution_each_are_compared_with_each_other(tmp_path):
    base = write_times(tmp_path / "base", {"slow": 100}, implementation="slow")
    new = write_times(tmp_path / "new", {"quick": 10}, implementation="quick")
    assert verdicts(farm.compare(base, new), "Double") == {"quick": "improved"}
