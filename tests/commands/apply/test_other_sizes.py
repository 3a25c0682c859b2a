"""Calls of sizes that were not tuned: those in a range, and misses."""

import threading
import time

import pytest
import torch
from torch.nn import functional

import farm
from farm.commands import plan
from farm.commands.apply.pacing import INTERCEPTION_SECONDS, MISSES_PER_REVIEW, Pace
from farm.core.ranges import Range, pattern_through, skeleton
from farm.core.settings import Settings
from farm.inputs.workload import Case
from tests.checks import only_case
from tests.databases import entry, write_database

WEIGHT = torch.randn(24, 16)
ONEDNN = {"kernel": "onednn", "layout": "given", "upcast": False}


def linear(rows):
    return functional.linear(torch.ones(rows, 16), WEIGHT)


def attention(keys):
    return functional.scaled_dot_product_attention(torch.ones(1, 2, 1, 8), *[torch.ones(1, 2, keys, 8)] * 2)


def command(call, size):
    return list(farm.capture(call, size).commands)[-1]


def ranged(call, config, path, *others):
    texts, small = skeleton(command(call, 10))
    pattern = pattern_through(texts, small, skeleton(command(call, 40))[1]).text
    claimed = Range(pattern=pattern, low=11, high=30, checked=(11, 30), gain_low=2.0, saved_us=50.0)
    winner = entry(command(call, 40), config, implementation="drop_in", ranges=(claimed,))
    return write_database(path, winner, *others)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("call", "config"), [(linear, ONEDNN), (attention, ONEDNN | {"kernel": "math"})])
def test_a_range_serves_its_sizes_and_no_others(call, config, mode, tmp_path):
    applied, served = farm.apply(ranged(call, config, tmp_path / "db.parquet")), []
    for size in (10, 11, 12, 16, 30, 31, 40, 41, 12):
        with mode():
            wanted, hits = call(size), applied.hits
            with applied:
                torch.testing.assert_close(call(size), wanted)
        served += [size] * (applied.hits - hits)
    assert served == [11, 12, 16, 30, 40, 12]


@pytest.mark.parametrize("spelling", [None, "MIOpenDriver gemm -m 20 -n 24 -k 16 -v 1"])
def test_a_size_that_tied_by_itself_keeps_the_default_inside_a_range(spelling, tmp_path):
    tie = entry(
        spelling or command(linear, 20), verdict="tie", tuned_us=20.0, gain=1.0, gain_low=None, gain_high=None
    )
    with farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json", tie)) as applied:
        linear(20)
        assert applied.hits == 0
        linear(21)
        assert applied.hits == 1


def test_a_run_takes_the_winner_of_a_range(tmp_path):
    settings = Settings(tuning_db=str(ranged(linear, ONEDNN, tmp_path / "db.json")))
    cases = [
        Case(each, each.key, each.command(), 1, "", 1)
        for each in (only_case(command(linear, n)) for n in (20, 35))
    ]
    inside, outside = plan.measurements(cases, settings)
    assert [(each.command, each.candidate.config) for each in inside.winners.values()] == [
        (inside.command, ONEDNN)
    ]
    assert not outside.winners


def test_an_op_that_only_misses_is_let_go_and_taken_up_again(tmp_path):
    with farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json")) as applied:
        for _ in range(20_000):
            linear(2)
        assert applied.misses < 5000
        deadline = time.monotonic() + 20
        while not applied.hits and time.monotonic() < deadline:
            linear(20)
        assert applied.hits
    misses = applied.misses
    time.sleep(0.3)
    linear(2)
    assert applied.misses == misses


def test_misses_that_hits_pay_for_change_nothing(tmp_path):
    with farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json")) as applied:
        for size in [20, 2, 2] * 2000:
            linear(size)
    assert (applied.hits, applied.misses) == (2000, 4000)


def test_the_dispatcher_is_left_alone_while_another_thread_calls_it(tmp_path):
    is_over = threading.Event()
    with farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json")) as applied:
        (other := threading.Thread(target=lambda: (linear(2), is_over.wait()))).start()
        while not applied.misses:
            time.sleep(0.001)
        for _ in range(5000):
            linear(2)
        is_over.set()
        other.join()
    assert applied.misses == 5001


@pytest.mark.parametrize("seconds_per_call", [2e-6, 1e-4, 1e-3, 1e-2])
def test_misses_take_no_more_than_their_share_at_any_rate(seconds_per_call):
    now = lost = 0.0
    pace = Pace(0.005, 0.0, lambda: now)
    while now < 100:
        now += MISSES_PER_REVIEW * seconds_per_call
        lost += MISSES_PER_REVIEW * INTERCEPTION_SECONDS
        pace.add(-MISSES_PER_REVIEW * INTERCEPTION_SECONDS)
        now += pace.pause_seconds
    assert min(0.004, 0.9 * INTERCEPTION_SECONDS / seconds_per_call) < lost / now < 0.0052
