"""Calls of sizes that were not tuned: those in a range, and misses."""

import functools
import threading

import pytest
import torch
from torch.nn import functional

import farm
from farm.commands import plan
from farm.core.ranges import Range, pattern_through, skeleton
from farm.core.settings import Settings
from farm.inputs.workload import Case
from tests import databases
from tests.checks import only_case
from tests.databases import write_database

entry = functools.partial(databases.entry, default_us=200.0)  # a saving that pays for any hook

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
    cases = [Case.of(signature, 1, "", 1) for signature in (only_case(command(linear, n)) for n in (20, 35))]
    inside, outside = plan.measurements(cases, settings)
    assert [(chosen.command, chosen.candidate.config) for chosen in inside.winners.values()] == [
        (inside.command, ONEDNN)
    ]
    assert not outside.winners


def test_the_dispatcher_stays_as_it_is_however_many_calls_miss(tmp_path, caplog):
    applied = farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json"))
    with applied:
        table, threads = torch._C._dispatch_dump("aten::mm"), threading.active_count()
        for _ in range(5000):
            linear(2)
        assert (torch._C._dispatch_dump("aten::mm"), threading.active_count()) == (table, threads)
        (late_thread := threading.Thread(target=linear, args=(20,))).start()
        late_thread.join()
    with applied:
        linear(20)
    assert (applied.hits, applied.misses) == (2, 5000)
    assert caplog.text.count("5,000 of 5,001 intercepted calls had no winner") == 1
    assert caplog.text.count("cost more than it saved") == 1


def test_misses_that_hits_pay_for_give_no_warning(tmp_path, caplog):
    with farm.apply(ranged(linear, ONEDNN, tmp_path / "db.json")) as applied:
        for size in [20, 2, 2] * 2000:
            linear(size)
    assert (applied.hits, applied.misses) == (2000, 4000)
    assert "cost more than it saved" not in caplog.text
