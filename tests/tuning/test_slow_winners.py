"""A winner gets all its checks however slow it is, or it does not win."""

import json

import pytest

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.core.tasks import Race
from farm.core.trials import CONFIRM, SEARCH, UNCHECKED, UNCONFIRMED
from farm.engine.case_jobs import case_job
from farm.tuning.budget import within_budget
from tests.command_line import QUICK, farm
from tests.simulated_search import Simulation, gemm_case

PLUGIN = """
import time, torch
from registry import problem

@problem(inputs=lambda: torch.randn(8, 8))
def double(x):
    time.sleep(0.15 if x.dtype == torch.float32 and not x.is_meta else 0)
    return x * 2

@double.implementation
def slow(x):
    time.sleep(0.012)
    return x + x
"""


@pytest.mark.slow
def test_a_slow_winner_is_unconfirmed_until_it_has_passed_all_its_checks(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "list.txt").write_text("double\n")
    tune = (
        "tune",
        "list.txt",
        "--plugin",
        "plugin.py",
        "--name",
        "t",
        "--workers",
        1,
        "--repeats",
        1,
        *QUICK,
    )
    assert "Time ran out during the checks" in farm(*tune, "--winner-check-time", 0.1, cwd=tmp_path).stdout
    case = json.loads(farm(*tune, "--resume", "--format", "json", cwd=tmp_path).stdout)
    assert case["verdict"] == "win" and case["checked_calls"] >= 300


def test_a_confirmation_whose_checks_were_cut_short_does_not_count():
    class CutShort(Simulation):
        def _race(self, job):
            cut_short = {"stop_reason": UNCHECKED} if job.stage == CONFIRM else {}
            return (row | cut_short for row in super()._race(job))

    outcome = CutShort({"tile": range(2)}, lambda m, tile: 1000 * 0.1**tile).tune([gemm_case(8)])[8]
    assert (outcome.verdict, outcome.winner, outcome.lacks_checks) == (UNCONFIRMED, outcome.default, True)


def test_only_a_budget_limits_the_checks():
    assert within_budget(Settings()).winner_check_time is None
    assert within_budget(Settings(budget=300)).winner_check_time == 150


def test_a_race_that_starts_again_after_a_crash_has_only_the_rest_of_its_time():
    race = Race(stage=SEARCH, entrants=(), incumbents=0, seconds=10.0)
    job = case_job(gemm_case(8), 0, "race", task=race, candidate=Candidate("eager")).after_crash(3, 4.0)
    assert (job.task.seconds, job.failed_entrants) == (6.0, (3,))
    assert job.after_crash(1, 9.0).task.seconds == 0
