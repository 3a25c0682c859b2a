from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.core.environment import Environment, Place
from farm.core.ranges import Range
from farm.store.database.entry import Fault
from farm.store.database.merging import merge_entries
from farm.store.database.reading import Database
from tests.databases import entry

BASE = entry(versions={"torch": "2.13.0+cpu"})
TIE = replace(BASE, verdict="tie", config={}, tuned_us=5.0, gain=1.0, gain_low=None, gain_high=None)
OTHER_CASE = entry("gemm -m 9 -n 9 -k 9", versions=BASE.versions)


def test_the_gain_that_is_better_confirmed_stays_however_busy_the_machine_was():
    lucky = replace(BASE, tuned_us=4.0, gain=5.0, gain_low=1.1, gain_high=9.0)
    assert merge_entries([lucky, BASE, TIE]) == [BASE]


def test_a_large_gain_over_a_slow_default_does_not_beat_a_faster_kernel():
    slow = replace(BASE, default_backend="iree", default_us=400.0, tuned_us=20.0, gain_low=19.0)
    assert merge_entries([slow, BASE]) == [BASE]


def test_targets_devices_and_thread_counts_are_never_merged():
    others = [replace(BASE, target="cuda:sm_90"), replace(BASE, device="other"), replace(BASE, threads=8)]
    assert len(merge_entries([BASE, *others])) == 4


def test_a_tie_on_newer_software_replaces_an_old_win_and_flags_what_was_not_tuned_again():
    newer = replace(TIE, versions={"torch": "2.100.0"}, measured="2020-01-01T00:00:00Z")
    elsewhere = replace(OTHER_CASE, target="cuda:sm_90")
    assert set(map(repr, merge_entries([BASE, OTHER_CASE, newer, elsewhere]))) == {
        repr(each) for each in (newer, elsewhere, replace(OTHER_CASE, stale="torch 2.13.0+cpu, now 2.100.0"))
    }


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("2.14.0.dev20261201+cu130", "2.14.0+cu130"),
        ("2.14.0rc3", "2.14.0"),
        ("2.14.0a0+git1a2b3c", "2.14.0rc1"),
        ("2.13.1", "2.14.0.dev20261201"),
        ("6.4.43482-0f2d60242", "6.10.1-9a8b7c"),
        ("6.4.43482-0f2d60242", "7.0"),
        ("unknown", "1.0"),
    ],
)
def test_the_newer_version_wins_even_if_the_older_was_measured_later(older, newer):
    late = {"versions": {"torch": older}, "measured": "2030-01-01T00:00:00Z"}
    current = replace(TIE, versions={"torch": newer})
    result = {
        kept.key: kept
        for kept in merge_entries([replace(BASE, **late), replace(OTHER_CASE, **late), current])
    }
    assert result[BASE.key] == current
    assert result[OTHER_CASE.key].stale == f"torch {older}, now {newer}"


def test_another_build_of_one_release_is_not_stale():
    assert not any(
        each.stale for each in merge_entries([BASE, replace(OTHER_CASE, versions={"torch": "2.13.0+cu130"})])
    )


def test_the_plugin_that_was_tuned_last_is_the_current_one():
    old = replace(BASE, versions={"plugin mine.py": "999"})
    new = replace(OTHER_CASE, versions={"plugin mine.py": "111"}, measured="2026-02-01T00:00:00Z")
    stale = {each.key: each.stale for each in merge_entries([old, new])}
    assert stale == {old.key: "plugin mine.py 999, now 111", new.key: None}


_ENTRIES = st.builds(
    replace,
    st.sampled_from([BASE, TIE, OTHER_CASE]),
    target=st.sampled_from(["cpu:a", "cpu:b"]),
    tuned_us=st.sampled_from([1.0, 2.0]),
    count=st.integers(1, 2),
    default_backend=st.sampled_from(["eager", "iree"]),
    versions=st.sampled_from([{"torch": "2.9"}, {"torch": "2.10"}]),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(_ENTRIES, max_size=8), st.randoms())
def test_order_and_repetition_change_nothing_and_no_case_is_lost(entries, random):
    result = merge_entries(entries)
    assert (
        merge_entries(random.sample(entries, len(entries)))
        == merge_entries(result)
        == merge_entries(result + entries)
        == result
    )
    assert {(each.key, each.place) for each in result} == {(each.key, each.place) for each in entries}


def test_a_device_gets_the_nearest_entry_of_its_own_target_only():
    places = [("cpu:a", "one", 1), ("cpu:a", "one", 16), ("cpu:a", "two", 8), ("cpu:b", "three", 8)]
    entries = tuple(replace(BASE, target=target, device=device, threads=n) for target, device, n in places)
    database = Database("db", entries)
    assert database.entry_for(BASE.key, Place("cpu:a", "one", 8)).place == places[1]
    assert database.entry_for(BASE.key, Place("cpu:a", "three", 8)).place == places[2]
    assert database.entry_for(BASE.key, Place("cpu:c", "one", 1)) is None

    here = Environment(target="cpu:a", device="three", threads=4, torch="2.14.0")
    assert database.caveats([BASE.key], here) == [
        "db, 1 winner: tuned on two, and this is three",
        "db, 1 winner: tuned with 8 threads, and this uses 4",
        "db, 1 winner: stale, tuned with torch 2.13.0+cpu, now 2.14.0",
    ]
    assert database.caveats([BASE.key], replace(here, device="two", threads=8, torch="2.13.0")) == []
    assert (
        "no entry for cpu:c, only for cpu:a, cpu:b" in database.caveats([], replace(here, target="cpu:c"))[0]
    )


LATER = "2026-02-01T00:00:00Z"
SIZES = Range(pattern="gemm -m {n}", low=9, high=63, checked=(9, 63), gain_low=2.0, saved_us=9.0)


def test_a_newer_winner_does_not_cost_the_ranges_of_an_older_one():
    old, better = replace(BASE, ranges=(SIZES,)), replace(BASE, gain_low=3.0, measured=LATER)
    assert merge_entries([old, better]) == [replace(better, ranges=(SIZES,))]
    other = replace(better, implementation="other")
    assert merge_entries([old, other]) == [old]
    wider = replace(other, ranges=(replace(SIZES, high=99),))
    assert merge_entries([old, wider]) == [wider]


def test_a_later_run_tells_that_a_file_on_another_machine_has_changed():
    old = replace(BASE, implementation="mine", files={"/no/such/gemm.cpp": "1"})
    later = replace(OTHER_CASE, files={"/no/such/gemm.cpp": "2"}, measured=LATER)
    assert [kept.key for kept in merge_entries([old, later]) if kept.beats_default] == [later.key]
    assert merge_entries([old]) == [old]


def test_a_wrong_answer_counts_against_other_cases_only_on_its_target_and_under_its_settings():
    mine = replace(BASE, implementation="mine")
    wrong = Fault(mine.op, OTHER_CASE.key, str(mine.winner), "wrong", LATER)

    def survives(fault, place=mine.place):
        return merge_entries([mine], [(place, fault)])[0].beats_default

    assert not survives(wrong) and not survives(wrong, mine.place._replace(threads=8))
    assert survives(wrong, mine.place._replace(target="cuda:sm_90"))
    assert survives(replace(wrong, settings={"tolerance_scale": 0.1}))
    assert survives(replace(wrong, found=mine.measured))
