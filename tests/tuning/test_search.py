"""What the search decides, against planted answers."""

import json
import math
from collections import Counter
from dataclasses import replace
from statistics import median

import pytest

from farm.core.candidate import Candidate
from farm.core.trials import CANDIDATE, CONFIRM, SEARCH
from farm.report.tuned_cases import TunedCase
from farm.store.database.implementation_results import BestConfig
from farm.tuning.run_logs import search_logs
from tests.simulated_search import Interrupted, Simulation, gemm_case

SIZES = (64, 8, 16, 32, 128, 256)
TILES = {"rows": SIZES, "columns": SIZES, "method": ("a", "b", "c")}
TWINS = {"copy": range(16)}


def bowl(m, rows, columns, method):
    """Best at rows=16, columns=256, method=c. The largest tiles fail."""
    if rows * columns > 16384:
        return None
    distance = abs(math.log2(rows / 16)) + abs(math.log2(columns / 256))
    return 10 * m * (1 + 0.15 * distance) * {"a": 1.3, "b": 1.6, "c": 1.0}[method]


def tried(simulation, case):
    return [
        row["config"]
        for row in simulation.rows
        if (row["key"], row["stage"], row["role"]) == (case.key, SEARCH, CANDIDATE)
    ]


def test_a_small_space_is_searched_whole_and_the_gain_is_true():
    simulation = Simulation({"tile": range(30)}, lambda m, tile: 1000 + 20 * abs(tile - 23))
    outcome = simulation.tune([gemm_case(8, count=3)])[8]
    assert (outcome.trials.total, outcome.winner.config) == (29, {"tile": 23})
    low, high = outcome.gain_interval
    assert low < 1.46 < high < low * 1.1
    assert outcome.saved_us == pytest.approx(3 * 460, rel=0.05)


def test_a_default_that_nothing_beats_is_shown_with_the_next_best():
    simulation = Simulation({"tile": range(4)}, lambda m, tile: (1000, 3000, 1500, 2000)[tile])
    outcome = simulation.tune([gemm_case(8)])[8]
    candidate, ratio = outcome.runner_up
    assert (outcome.verdict, candidate.config) == ("tie", {"tile": 2})
    assert ratio == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize(
    ("tile", "backend", "shown", "ratio"), [(3, None, 3, 1.2), (0, None, 2, 1.5), (3, "iree", 2, 1.5)]
)
def test_the_next_best_is_the_config_that_fresh_times_prefer(tile, backend, shown, ratio):
    simulation = Simulation({"tile": range(4)}, lambda m, tile: (1000, 3000, 1500, 2000)[tile])
    outcome = simulation.tune([gemm_case(8)])[8]
    best = BestConfig(
        backend=backend or outcome.default.backend,
        implementation=outcome.default.implementation,
        config={"tile": tile},
        time_us=1200.0,
        over_default=1.2,
    )
    case = TunedCase.of(replace(outcome, best_configs=(best,)))
    assert case.other.config == {"tile": shown}
    assert case.other_us == pytest.approx(1000 * ratio, rel=0.1)


def test_a_large_space_ends_near_its_best_on_a_fraction_of_the_trials():
    excesses = []
    for seed in range(8):
        outcome = Simulation(TILES, bowl, seed=seed).tune([gemm_case(100)], seed=seed)[100]
        assert outcome.trials.total <= 108 / 4
        excesses.append(bowl(100, **outcome.winner.config) / 1000)
    assert sum(excess <= 1.03 for excess in excesses) >= 7, excesses


def test_shapes_are_not_tried_one_knob_at_a_time_as_methods_are():
    """That would spend a third of the trials on the default tile, and leave some tiles untried."""
    space = {
        "tile": ("auto", "2x8", "4x8", "8x8", "2x16", "4x16", "8x16"),
        "block": ("auto", "32x32", "64x32", "64x64"),
        "unroll": ("auto", 2, 8),
        "method": ("direct", "packed"),
    }
    simulation, case = Simulation(space, lambda m, **config: 1000), gemm_case(8)
    simulation.tune([case])
    configs = [json.loads(text) for text in tried(simulation, case)]
    assert {name: values[0] for name, values in space.items()} | {"method": "packed"} in configs[:6]
    assert sum(config["tile"] == "auto" for config in configs[:6]) <= 2


def test_a_search_begins_with_the_winner_of_a_similar_case():
    def needle(m, tile):
        return 500 if tile == (77 if m < 100 else 11) else 1000

    space, known = {"tile": [f"t{index}" for index in range(200)]}, [gemm_case(32), gemm_case(4096)]
    simulation = Simulation(space, lambda m, tile: needle(m, int(tile[1:])))
    simulation.tune(known, trials=200)
    outcomes = simulation.tune([*known, gemm_case(40), gemm_case(4000)], trials=1)
    assert [outcomes[m].winner.config for m in (40, 4000)] == [{"tile": "t77"}, {"tile": "t11"}]


@pytest.mark.parametrize(("noise", "luck"), [(0.002, 0.0), (0.05, 0.0), (0.01, 0.02)])
def test_identical_candidates_seldom_win_even_where_each_build_has_its_own_luck(noise, luck):
    simulation = Simulation(TWINS, lambda m, copy: 5000, noise=noise, luck=luck)
    outcomes = simulation.tune([gemm_case(m) for m in range(1, 61)]).values()
    assert sum(outcome.is_win for outcome in outcomes) <= 3
    assert all(
        outcome.winner == outcome.default and outcome.gain == 1 for outcome in outcomes if not outcome.is_win
    )


def test_luck_does_not_add_up_from_race_to_race():
    simulation = Simulation({"copy": range(320)}, lambda m, copy: 1000, noise=0.1, luck=0.01)
    simulation.tune([gemm_case(8)], trials=320)
    (history,) = search_logs(simulation.rows).values()
    last = [Candidate.in_row(row) for race in history.races(SEARCH)[-5:] for row in race]
    assert median(map(history.times.get, last)) == pytest.approx(history.times[history.default], rel=0.05)


def test_a_small_true_gain_is_still_found():
    simulation = Simulation(TWINS, lambda m, copy: 950 if copy == 9 else 1000)
    outcomes = simulation.tune([gemm_case(m) for m in range(1, 11)]).values()
    assert [outcome.winner.config for outcome in outcomes] == [{"copy": 9}] * 10


def test_the_gain_comes_from_processes_that_took_no_part_in_the_search():
    simulation = Simulation(TWINS, lambda m, copy: 1000 - 30 * copy)
    simulation.tune([gemm_case(8)], repeats=3)
    processes = [
        {row["process"] for row in simulation.rows if (row["stage"] == CONFIRM) is is_confirming}
        for is_confirming in (True, False)
    ]
    assert len(processes[0]) == 3
    assert processes[0].isdisjoint(processes[1])


@pytest.mark.parametrize("budget", [20, 60, 150])
def test_the_budget_holds_and_goes_to_the_heaviest_cases(budget):
    cases = [gemm_case(m, count=1000 if m == 1010 else 1) for m in range(1000, 1040)]
    simulation = Simulation(TILES, bowl)
    outcomes = simulation.tune(cases, budget=budget)
    assert 0.6 * budget < simulation.now < 1.1 * budget
    assert simulation.manifest["cut_short"]
    assert outcomes[1010].is_win
    assert outcomes[1010].trials.total == max(outcome.trials.total for outcome in outcomes.values())
    assert not any(outcome.verdict == "unconfirmed" for outcome in outcomes.values())


def test_resuming_after_any_job_repeats_nothing_and_finds_the_same():
    space, cases = {"tile": range(20)}, [gemm_case(8), gemm_case(9)]
    for jobs in range(10):
        simulation = Simulation(space, lambda m, tile: 1000 + 100 * abs(tile - m))
        with pytest.raises(Interrupted):
            simulation.tune(cases, interrupt_after=jobs)
        outcomes = simulation.tune(cases)
        assert {m: outcome.winner.config["tile"] for m, outcome in outcomes.items()} == {8: 8, 9: 9}
        assert len(set(tried(simulation, cases[0]))) == 19
        rows = len(simulation.rows)
        assert (simulation.tune(cases), len(simulation.rows)) == (outcomes, rows)


def test_a_failed_candidate_is_tried_again_only_when_asked():
    broken = {2}
    simulation = Simulation({"tile": range(3)}, lambda m, tile: None if tile in broken else 1000 - 200 * tile)
    assert simulation.tune([gemm_case(8)])[8].trials.failed == 1
    broken.clear()
    assert simulation.tune([gemm_case(8)])[8].winner.config == {"tile": 1}
    assert simulation.tune([gemm_case(8)], retry_failures=True)[8].winner.config == {"tile": 2}


def test_a_choice_that_fails_its_confirmation_gives_way_to_the_next():
    builds = Counter()

    def flaky(m, tile):
        builds[tile] += 1
        return None if tile == 2 and builds[tile] > 1 else 1000 - 300 * tile

    outcome = Simulation({"tile": range(3)}, flaky).tune([gemm_case(8)])[8]
    assert (outcome.verdict, outcome.winner.config, outcome.trials.failed) == ("win", {"tile": 1}, 1)


def test_a_pinned_knob_keeps_its_value():
    simulation, case = Simulation(TILES, bowl), gemm_case(8)
    simulation.tune([case], knob=("method=b", "rows=16"))
    configs = list(map(json.loads, set(tried(simulation, case))))
    assert sorted(config["columns"] for config in configs) == sorted(SIZES)
    assert {(config["method"], config["rows"]) for config in configs} == {("b", 16)}
