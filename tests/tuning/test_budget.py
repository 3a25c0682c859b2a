"""How a search spends its time, and what it says early, on a clock that is a number."""

import logging
import re
from collections import Counter

import pytest

from farm.core.settings import Settings
from farm.core.trials import BASELINE, CANDIDATE, SEARCH
from farm.inputs.workload import Case
from farm.tuning.notices import has_no_candidates
from registry import parse_command
from tests.simulated_search import Simulation, gemm_case

TILES = {"tile": range(30)}


def falling(m, tile):
    return 1000 - 30 * tile


class Costly(Simulation):
    """A default takes `default_s` whatever its estimate, and a config's first build takes `build_s`."""

    def __init__(self, space, microseconds, *, default_s=0.0, build_s=0.0):
        super().__init__(space, microseconds)
        self._default_s, self._build_s, self._built = default_s, build_s, set()
        self.seconds = Counter()

    def _race(self, job):
        started, rows = self.now, list(super()._race(job))
        self.now += self._default_s * (job.stage == BASELINE)
        for row in rows:
            row["build_s"] = 0.0 if (job.key, row["config"]) in self._built else self._build_s
            self._built.add((job.key, row["config"]))
            self.now += row["build_s"]
        self.seconds[job.stage] += self.now - started
        return rows


def model_cases():
    """As in a language model, a few of the 229 cases hold most of the time. They are not first in the list."""
    return [gemm_case(1000 + rank, count=1 + 20_000 // rank**2) for rank in range(229, 0, -1)]


@pytest.fixture
def told(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("farm"), "propagate", True)
    caplog.set_level(logging.INFO, "farm")
    return caplog


@pytest.mark.parametrize("default_s", [0.65, 3.0])
def test_defaults_that_cost_far_more_than_estimated_leave_the_budget_to_the_heavy_cases(default_s):
    cases, simulation = model_cases(), Costly(TILES, falling, default_s=default_s)
    outcomes = simulation.tune(cases, budget=150)
    won = sum(outcome.count for outcome in outcomes.values() if outcome.is_win)
    assert won / sum(case.count for case in cases) > 0.93
    assert sum(each.verdict == "untried" for each in outcomes.values()) < len(outcomes) / 3
    assert 0.8 * 150 < simulation.now < 1.05 * 150
    unmeasured = [case.key for case in simulation.manifest["unmeasured"]]
    assert sorted([*unmeasured, *(each.key for each in outcomes.values())]) == sorted(
        case.key for case in cases
    )
    first_race = next(index for index, row in enumerate(simulation.rows) if row["stage"] == SEARCH)
    assert first_race < 5 and simulation.rows[first_race]["key"] == cases[-1].key


def test_a_resumed_search_measures_the_defaults_that_a_budget_left():
    cases, simulation = model_cases()[-30:], Costly({"tile": range(2)}, falling, default_s=3.0)
    assert len(simulation.tune(cases, budget=30)) < 10
    assert simulation.manifest["cut_short"] > 20
    assert len(simulation.tune(cases, budget=1000)) == 30
    assert sum(row["stage"] == BASELINE for row in simulation.rows) == 30
    assert not simulation.manifest["cut_short"] and not simulation.manifest["unmeasured"]


def test_the_time_to_compile_a_users_configs_under_eager_is_learned():
    simulation = Costly({"tile": range(30)}, falling, build_s=8.0)
    outcomes = simulation.tune([gemm_case(8), gemm_case(9)], budget=120)
    assert 0.7 * 120 < simulation.now < 1.1 * 120
    assert all(outcome.is_win for outcome in outcomes.values())


def test_the_bound_on_the_gain_is_told_once_and_early_and_holds(told):
    heavy, light = gemm_case(100, count=900), [gemm_case(m, count=5) for m in range(101, 121)]
    simulation = Simulation({"tile": range(3)}, lambda m, tile: 1000 + tile * (300 if m == 100 else -450))
    outcomes = simulation.tune([*light, heavy]).values()
    (line,) = told.messages
    assert line.startswith("no gain so far") and "only estimated" in line and "Ctrl-C" in line
    gain = sum(each.count * each.default_us for each in outcomes) / sum(
        each.count * each.tuned_us for each in outcomes
    )
    assert 1.05 < gain < float(re.search(r"at most ([\d.]+)x", line)[1]) < 1.2


def test_no_bound_is_claimed_while_the_heavy_case_has_trials_to_come(told):
    cases = [gemm_case(100, count=900), *(gemm_case(m, count=5) for m in range(101, 121))]
    Simulation({"tile": range(30)}, lambda m, tile: 1000).tune(cases, budget=20)
    first, second = told.messages
    assert "hold 100% of the time" in first and "at most" not in first
    assert "at most 1.1" in second


def test_a_search_without_candidates_says_so(told):
    simulation = Simulation({"tile": (0,)}, falling)
    simulation.tune([gemm_case(8)])
    assert told.messages[0].startswith("nothing to gain")
    assert not any(row["role"] == CANDIDATE for row in simulation.rows)


def test_a_lack_of_candidates_is_known_before_anything_runs():
    (signature,) = parse_command("softmax -n 8 -c 16 -H 1 -W 1 -F 1")
    softmax = Case.of(signature, 1, "list.txt", 1)
    assert has_no_candidates([softmax], Settings())
    assert not has_no_candidates([softmax], Settings(backend=("eager", "inductor")))
    assert not has_no_candidates([softmax, gemm_case(8)], Settings())
