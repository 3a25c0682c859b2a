"""Which history a night continues, and how it is stored."""

import shutil

import pytest

import farm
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


def test_another_device_or_way_of_timing_begins_a_series_and_says_so(machine, caplog):
    assert is_first(machine.night(threads=2))
    assert "list-on-test-cpu is not continued, as --threads was 1 and is now 2" in caplog.text
    assert is_first(machine.night(implementation="all"))
    assert not is_first(machine.night(implementation="all"))
    assert not is_first(machine.night())
    machine.kinds = ["Other"]
    assert is_first(machine.night())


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
    assert verdicts(night) == {1: "regressed", 2: "fixed"}
    assert night.comparison.cases[0].since == "red"
    assert night.comparison.cases[0].base_us == pytest.approx(1000, rel=0.02)
