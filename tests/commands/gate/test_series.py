"""Which history a night continues, and how it is stored."""

import shutil

import pytest

import farm
from farm.core.version import TIMING_METHOD
from farm.store.gate import records
from farm.store.gate.series import all_series
from farm.store.location import open_location
from tests.command_line import ROOT
from tests.simulated_nights import Machine, gemms, verdicts


def is_first(night):
    return any("first night" in note for note in night.comparison.notes)


def test_a_renamed_list_continues_its_series(machine):
    machine.file = machine.folder / "renamed.txt"
    machine.lines += gemms(2, first=100)
    assert machine.night().comparison.counts == {"added": 2, "same": 12}


def test_a_list_cut_short_is_noticed(machine):
    del machine.lines[1:]
    assert machine.night().comparison.counts["missing"] == 11


def test_another_workload_under_the_same_name_has_its_own_series(machine):
    own, machine.lines = machine.lines, gemms(3, first=100)
    assert is_first(machine.night())
    machine.lines = own
    assert machine.night().comparison.counts == {"same": 12}


@pytest.mark.parametrize(
    ("settings", "attributes", "reason"),
    [
        ({"threads": 2}, {}, "--threads was 1 and is now 2"),
        ({}, {"kinds": ["Other"]}, "the device was Test CPU"),
        ({"backend": ["inductor"]}, {}, "it has few of these cases"),
        ({}, {"lines": gemms(2, first=12)}, "it has few of these cases"),
    ],
)
def test_a_night_that_passes_over_a_history_is_red_until_accepted(machine, settings, attributes, reason):
    vars(machine).update(attributes, file=machine.folder / "renamed.txt")
    first, second = machine.night(**settings), machine.night(**settings)
    assert is_first(first) and not is_first(second)
    for night in (first, second):
        assert (
            not night.ok
            and f"list-on-test-cpu is not continued, as {reason}" in night.comparison.objections[0]
        )
    assert farm.accept(second.run)
    assert machine.night(**settings).ok


def test_a_new_series_passes_if_it_is_named_or_shares_nothing(machine):
    assert machine.night(threads=2, series="two-threads").ok
    machine.file, machine.lines = machine.folder / "other.txt", gemms(3, first=100)
    assert machine.night().ok


def test_a_new_timing_method_sets_a_new_baseline_and_says_so(machine, monkeypatch):
    monkeypatch.setattr("farm.engine.session.TIMING_METHOD", TIMING_METHOD + 1)
    machine.factors = dict.fromkeys(range(12), 10)
    machine.lines.pop()
    night = machine.night()
    assert night.comparison.counts == {"missing": 1, "added": 11}
    assert not night.ok and "own way of timing has changed" in night.comparison.objections[0]
    for force in (False, True):
        with pytest.raises(farm.FarmError, match="own way of timing"):
            farm.compare("night-1", night.run, results=machine.results, history=False, force=force)
    machine.lines = gemms(12)
    night = machine.night()
    assert night.ok and night.comparison.counts == {"added": 1, "same": 11}


def test_a_named_series_refuses_what_it_cannot_compare(machine):
    with pytest.raises(farm.FarmError, match="--threads was 1"):
        machine.night(series="list-on-test-cpu", threads=2)
    with pytest.raises(farm.FarmError, match="plain folder name"):
        machine.night(series="../up")
    assert not machine.jobs


def test_only_the_latest_entry_is_needed(machine):
    machine.night()
    for night in machine.results.glob("night-*"):
        shutil.rmtree(night)
    next(machine.results.glob("nightly-history/*/000001.parquet")).write_text("never read")
    machine.factors[3] = 1.2
    assert verdicts(machine.night()) == {3: "regressed"}


def test_two_nights_cannot_write_one_series_at_once(machine):
    (series,) = all_series(open_location(machine.results))
    with series.lock(), pytest.raises(farm.FarmError, match="is being written by"):
        machine.night()


def test_a_damaged_or_newer_entry_is_named(machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT_VERSION", 99)
        machine.night()
    with pytest.raises(farm.FarmError, match=r"000002\.parquet has format version 99"):
        machine.night()
    next(machine.results.glob("nightly-history/*/000002.parquet")).write_text("cut")
    with pytest.raises(farm.FarmError, match=r"cannot read .*000002\.parquet"):
        machine.night()


def test_a_damaged_entry_is_found_before_anything_is_measured(machine):
    next(machine.results.glob("nightly-history/*/000001.parquet")).write_text("cut")
    with pytest.raises(farm.FarmError, match=r"cannot read .*000001\.parquet"):
        machine.night()
    assert not machine.jobs


def test_version_1_is_read_and_continued(tmp_path):
    """In the fixture, three cases took 1 ms; on the night `red` the second took 1.5 ms and the third crashed."""
    machine = Machine(tmp_path, gemms(3))
    shutil.copytree(ROOT / "tests/fixtures/gate-v1", machine.results)
    assert farm.compare("red", results=machine.results).counts == {"regressed": 1, "broken": 1, "same": 1}
    machine.factors[1] = 1.5
    night = machine.night()
    assert verdicts(night) == {0: "added", 1: "added", 2: "fixed"}
    night = machine.night()
    assert not night.ok and "1 case had regressed" in night.comparison.objections[0]
    farm.accept(night.run)
    assert machine.night().ok
