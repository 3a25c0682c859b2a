import itertools
import random
from dataclasses import replace

import pytest

from farm.core.candidate import Candidate
from farm.core.ranges import Pattern, pattern_through, skeleton
from farm.inputs.workload import Case
from farm.tuning.outcomes import outcomes_of
from farm.tuning.ranges import _gaps, beyond_ranges, winning_ranges
from farm.tuning.run_logs import finished_logs
from farm.tuning.sweeps import sizes_to_check, sweeps_in
from tests.checks import only_case
from tests.simulated_search import Simulation, gemm_case
from tests.store.test_writing import DESCRIPTION

DEFAULT, A, B = (Candidate("eager", name) for name in ("torch", "a", "b"))


def cases(*lines):
    return [Case.of(signature, 1, "list", 1) for signature in map(only_case, lines)]


def mm(m, k, n):
    return f"""aten::mm "[[{m}, {k}], [{k}, {n}]]" "['float', 'float']" "[[{k}, 1], [1, {k}]]" "['', '']" """


@pytest.mark.parametrize("seed", range(40))
def test_two_commands_of_a_pattern_give_all_the_others(seed):
    draw = random.Random(seed)
    true = Pattern(
        f"op16 -a {{n}} -b {draw.randint(1, 99)}x{{{draw.randint(2, 99)}n}} -c {{3n^2}} -d {{n+2}} -e 1e-05"
    )
    low, high, other = *sorted(draw.sample(range(2, 500), 2)), draw.randint(1, 9999)
    texts, small = skeleton(true.at(low))
    found = pattern_through(texts, small, skeleton(true.at(high))[1])
    assert found.at(other) == true.at(other)
    assert found.size_in(true.at(other)) == other
    assert found.size_in(true.at(other).replace("-d ", "-d 1")) is None


def test_the_tokens_make_a_sweep_and_the_widths_of_the_weights_do_not():
    found = sweeps_in(cases(*(mm(m, 64, n) for m in (16, 64) for n in (32, 64, 128, 256))))
    assert [list(sweep.cases) for sweep in found] == [[16, 64]] * 4


def test_two_unrelated_cases_are_no_sweep():
    assert sweeps_in(cases("gemm -m 16 -n 100 -k 8", "gemm -m 17 -n 300 -k 8", "gemm -m 90 -n 7 -k 8")) == []


def test_a_long_sweep_is_searched_at_its_ends_and_each_doubling():
    (short,), (long,) = (sweeps_in(cases(*(mm(m, 8, 8) for m in range(20, end)))) for end in (28, 200))
    assert (short.searched, short.between) == (list(range(20, 28)), [])
    assert long.searched == [20, 40, 80, 160, 199]
    assert len(long.between) == 175


@pytest.mark.parametrize("seed", range(20))
def test_checked_sizes_reach_both_neighbours_and_never_more_than_treble(seed):
    low, high = sorted(random.Random(seed).sample(range(1, 5000, 3), 2))
    sizes = sizes_to_check(low, high)
    assert (sizes[0], sizes[-1]) == (low + 1, high - 1)
    assert all(a < b <= 3 * a for a, b in itertools.pairwise(sizes))


def race(**times):
    def row(role, candidate, time):
        return {
            "role": role,
            **candidate.columns(),
            "status": "ok" if time else "mismatch",
            "samples_us": [time] * 9,
            "implausible": False,
        }

    return [
        row("default", DEFAULT, 100.0),
        *(row("candidate", Candidate("eager", name), time) for name, time in times.items()),
    ]


def claimed(races, listed=None):
    return [
        (winner, found.low, found.high)
        for winner, found in winning_ranges("op {n}", races, listed or {}, [A, B])
    ]


def test_each_stretch_goes_to_the_best_that_won_at_both_its_ends():
    times = {17: (50, 120), 24: (60, 90), 40: (80, 70), 64: (110, 60), 99: (110, 101)}
    assert claimed({size: race(a=a, b=b) for size, (a, b) in times.items()}) == [(A, 17, 40), (B, 40, 64)]


def test_a_winner_that_is_wrong_at_one_size_gets_no_stretch():
    assert claimed({17: race(a=50), 32: race(a=50), 63: race(a=None)}) == []


def test_a_size_that_the_op_refuses_ends_a_stretch():
    assert claimed({17: [], 24: race(a=50), 32: race(a=50), 63: []}) == [(A, 24, 32)]


def tiles():
    return Simulation({"tile": range(3)}, lambda m, tile: 1000 * 0.7**tile)


def test_every_size_is_searched_where_a_winner_fits_only_its_own():
    listed = [gemm_case(m) for m in range(20, 30)]
    (sweep,) = sweeps_in(listed)
    between = {case.key for case in sweep.between}
    found = tiles().tune(listed, between=between)
    assert {m for m in found if found[m].is_win} == {20, 29}
    assert beyond_ranges([sweep], list(found.values())) == set()
    assert beyond_ranges([sweep], [replace(found[20], solution="a vendor's"), found[29]]) == between
    assert all(outcome.is_win for outcome in tiles().tune(listed, between=between, later=between).values())


def test_a_searched_size_keeps_its_winner_when_a_longer_list_puts_it_between_others():
    (simulation := tiles()).tune([case := gemm_case(8)])
    manifest = replace(DESCRIPTION, settings=simulation.settings, between=[case.key])
    (outcome,) = outcomes_of(finished_logs(simulation.rows, simulation.settings), manifest)
    assert outcome.is_win


def test_a_stretch_needs_a_right_answer_at_each_listed_size_in_it():
    races = {size: race(a=50) for size in (17, 32, 63)}
    assert claimed(races, {20: race(a=500), 50: race(a=50)}) == [(A, 17, 63)]
    assert claimed(races, {20: race(a=50), 50: race(a=None)}) == []
    assert claimed(races, {20: race(a=50), 50: []}) == [(A, 17, 32)]


def test_every_listed_size_that_a_range_would_serve_is_checked_even_if_it_is_not_of_the_sweep():
    listed = [gemm_case(m) for m in (*range(20, 30), 40)]
    (sweep,) = sweeps_in(listed)
    found = tiles().tune(listed, between={case.key for case in sweep.between})
    (gap,) = _gaps([*listed, gemm_case(33)], [sweep], list(found.values()))
    assert {job.command for job in gap.all_jobs} >= {case.command for case in (*sweep.between, gemm_case(33))}
