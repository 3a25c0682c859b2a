"""A search ends, whatever becomes of its races."""

import random

import pytest

from farm.core.status import MISMATCH, STATUSES, UNSUPPORTED
from farm.core.trials import BASELINE
from farm.tuning.run_logs import search_logs
from tests.simulated_search import Simulation, gemm_case

SPOILT = STATUSES[1:]
UNTIMED = {"samples_us": None, "median_us": None}
CASES = [gemm_case(8), gemm_case(9)]


class Spoilt(Simulation):
    """`spoil(job, rows)` gives the rows that a job of the case with M = 8 leaves."""

    def __init__(self, tiles, spoil):
        super().__init__({"tile": range(tiles)}, lambda m, tile: 1000 * 0.9**tile)
        self._spoil, self._waves = spoil, 0

    def execute(self, jobs):
        self._waves += 1
        assert self._waves < 150, "the search does not end"
        super().execute(jobs)

    def _race(self, job):
        rows = list(super()._race(job))
        return self._spoil(job, rows) if job.key == CASES[0].key else rows


def test_a_case_whose_inputs_are_declined_is_unsupported_and_the_others_are_confirmed():
    simulation = Spoilt(4, lambda job, rows: [{"status": UNSUPPORTED}])
    outcomes = simulation.tune(CASES)
    assert (outcomes[8].record()["status"], outcomes[8].failed) == (UNSUPPORTED, False)
    assert sum(row["key"] == CASES[0].key for row in simulation.rows) == 2
    assert outcomes[9].winner.config == {"tile": 3}


FAULTS = {
    "race ends": lambda rows, at, status: [{"status": status}],
    "race ends late": lambda rows, at, status: [rows[at], {"status": status}],
    "entrant ends": lambda rows, at, status: [
        *rows[:at],
        rows[at] | UNTIMED | {"status": status},
        *rows[at + 1 :],
    ],
    "entrant is left out": lambda rows, at, status: rows[:at] + rows[at + 1 :],
    "no rows": lambda rows, at, status: [],
}


@pytest.mark.parametrize("seed", range(60))
def test_a_search_ends_whatever_its_races_leave(seed):
    chance = random.Random(seed)
    rate, status = chance.choice([0.3, 1.0]), SPOILT[seed % len(SPOILT)]
    stages = chance.sample(["search", "final", "confirm"], chance.randint(1, 3))
    faults = chance.sample(list(FAULTS.values()), chance.randint(1, 2))

    def spoil(job, rows):
        if job.stage == BASELINE:
            return [{"status": status}] if chance.random() < 0.2 else rows
        if job.stage in stages and chance.random() < rate:
            return chance.choice(faults)(rows, chance.randrange(len(rows)), status)
        return rows

    tiles = chance.choice([2, 5, 20])
    simulation = Spoilt(tiles, spoil)
    for retry_failures in (False, True):
        outcomes = simulation.tune(CASES, retry_failures=retry_failures, allow_partly_wrong=True)
        assert outcomes[9].winner.config == {"tile": tiles - 1}


@pytest.mark.parametrize(("allowed", "tile"), [(False, 2), (True, 3)])
def test_a_config_that_was_wrong_on_one_case_wins_no_other_unless_the_user_says_so(allowed, tile):
    def spoil(job, rows):
        return [
            row | UNTIMED | {"status": MISMATCH} if '"tile":3' in row["config"].replace(" ", "") else row
            for row in rows
        ]

    outcomes = Spoilt(4, spoil).tune(CASES, allow_partly_wrong=allowed)
    assert outcomes[8].winner.config == {"tile": 2}
    assert outcomes[9].winner.config == {"tile": tile}
    assert bool(outcomes[9].set_aside) != allowed


def test_a_case_whose_baseline_was_lost_has_no_outcome_until_it_is_resumed():
    simulation = Spoilt(3, lambda job, rows: rows)
    simulation.tune(CASES[:1])
    del simulation.rows[0]
    assert not search_logs(simulation.rows)
    assert simulation.tune(CASES[:1])[8].default.config == {"tile": 0}
