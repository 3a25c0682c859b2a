"""Exports runs whose samples are chosen, so that every verdict occurs. tests/tuning has real ones."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest

import farm as api
from farm.commands.cache.request import open_request
from farm.core.candidate import Candidate
from farm.core.loaded_files import as_column, digest_of
from farm.core.manifest import Manifest
from farm.core.ranges import Range
from farm.core.records import as_record
from farm.core.trials import BASELINE, CANDIDATE, CONFIRM, DEFAULT, DEFAULT_COPY, SEARCH
from farm.store.database.reading import read_database
from farm.store.location import open_location
from farm.store.runs.schema import encode_part
from farm.store.runs.writing import RunWriter
from tests.command_line import farm
from tests.databases import entry, write_database

WON, TIED, CUT_SHORT, RESCUED = CASES = [entry(f"gemm -m {m} -n 8 -k 8", count=m) for m in (1, 2, 3, 4)]
PLACE = {"target": "cpu:a", "device": "A", "kind": "A", "threads": 1}
MINE = Candidate.of("eager", "mine", {"tile": 2})


def _rows(case, races, mine):
    shared = {name: getattr(case, name) for name in ("key", "command", "op", "direction", "dtype", "count")}
    shared |= PLACE | {"environment": "e"}
    for race, (stage, times) in enumerate(races):
        for role, time in times.items():
            time = None if role == CANDIDATE and "status" in mine else time
            figures = {"median_us": time, "samples_us": [time] * 20} if time else {}
            yield (
                shared
                | (MINE if role == CANDIDATE else case.default).columns()
                | {"stage": stage, "race": race, "role": role, "status": "ok" if time else "error", **figures}
                | {"checked_calls": 320}
                | (mine if role == CANDIDATE else {})
                | {"job": f"{case.key}/{race}", "batch": 1, "position": case.count, "repeat": 0}
            )


def _write_run(folder, *, confirmed_us=10.0, torch="2.13.0", cases=4, plan="tune", mine=(), **stated):
    """`mine` changes the candidate's rows, and `stated` the manifest."""
    search = [(BASELINE, {DEFAULT: 30.0}), (SEARCH, {DEFAULT: 30.0, CANDIDATE: 5.0})]
    races = [
        [*search, (CONFIRM, {DEFAULT: 30.0, DEFAULT_COPY: 30.0, CANDIDATE: confirmed_us})],
        [*search, (CONFIRM, {DEFAULT: 30.0, DEFAULT_COPY: 30.0, CANDIDATE: 30.0})],
        search,
        [(BASELINE, {DEFAULT: None}), (SEARCH, {CANDIDATE: 5.0}), (CONFIRM, {CANDIDATE: 7.0})],
    ]
    environment = {"torch": torch, "farm": "0.1.0+abc", "driver": None, "backends": {"eager": torch}}
    plugins = [{"origin": "kernels/mine.py", "digest": "d1"}]
    manifest = {"plan": plan, "settings": {}, "inputs": [], "rejected": [], "plugins": plugins, "planned": 0}
    manifest |= {"state": "running", "environments": {"e": environment | PLACE}}
    with contextlib.closing(RunWriter(open_location(folder), resume=False)) as writer:
        writer.begin(as_record(Manifest, manifest, "the test"))
        rows = [
            row
            for case, each in zip(CASES[:cases], races, strict=False)
            for row in _rows(case, each, dict(mine))
        ]
        writer.update(**{"created": "2026-01-01T00:00:00Z"} | stated)
        writer.write_parts({1: encode_part(rows)})
        writer.finish()
    return folder


@pytest.fixture
def run(tmp_path):
    return _write_run(tmp_path / "results" / "first")


def test_the_database_holds_the_confirmed_figures_and_the_command_says_what_it_left_out(run, tmp_path):
    done = farm("export", "first", "-o", "out/tuning.json", cwd=tmp_path)
    assert "1 case left out: the run stopped before the winner was confirmed" in done.stderr
    assert done.stdout.splitlines()[1].split() == [
        "cpu:a",
        "A",
        "1",
        "3",
        "2",
        "0",
        "90.0",
        "us",
        "70.0",
        "us",
    ]
    records = {
        stored["key"]: stored for stored in json.loads((tmp_path / "out/tuning.json").read_text())["entries"]
    }
    names = ("verdict", "implementation", "config", "default_us", "tuned_us", "gain", "gain_low", "count")
    assert {key: [record[name] for name in names] for key, record in records.items()} == {
        WON.key: ["win", "mine", {"tile": 2}, 30.0, 10.0, 3.0, 3.0, 1],
        TIED.key: ["tie", "torch", {}, 30.0, 30.0, 1.0, None, 2],
        RESCUED.key: ["no_default", "mine", {"tile": 2}, None, 7.0, None, None, 4],
    }
    versions = {"farm": "0.1.0", "torch": "2.13.0", "plugin mine.py": "d1"}
    assert records[TIED.key]["versions"] == records[WON.key]["versions"] == versions


def test_a_round_through_every_format_gives_the_same_bytes(run, tmp_path):
    files = [run, *(tmp_path / name for name in ("a.json", "b.csv", "c.parquet", "d.json"))]
    for source, output in pairwise(files):
        api.export(source, output)
    api.export(run, tmp_path / "named.txt", format="json")
    assert files[1].read_bytes() == files[-1].read_bytes() == (tmp_path / "named.txt").read_bytes()


def test_a_database_merges_with_runs_in_place(run, tmp_path, caplog):
    file = tmp_path / "tuning.json"
    api.export(run, file)
    api.export([file, _write_run(tmp_path / "better", confirmed_us=6.0, cases=1)], file)
    assert read_database(file).by_key[WON.key][0].gain == 5.0

    api.export([file, _write_run(tmp_path / "newer", confirmed_us=15.0, torch="2.14.0", cases=1)], file)
    by_key = read_database(file).by_key
    assert (by_key[WON.key][0].gain, by_key[WON.key][0].stale) == (2.0, None)
    assert by_key[RESCUED.key][0].stale == "torch 2.13.0, now 2.14.0"
    assert "2 cases flagged as stale" in caplog.text


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("first", "tuning", "does not tell the format"),
        ("frist", "t.json", "no run named frist"),
        ("old.json", "t.json", "cannot read the tuning database old.json"),
        ("plain", "t.json", "was made by farm run"),
        ("empty", "t.json", "nothing to export"),
        ("first", "results/first/run.json/t.json", "cannot write"),
        ("first", "results/first/results.parquet", "a run's own file"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(run, tmp_path, monkeypatch, source, output, message):
    monkeypatch.chdir(tmp_path)
    _write_run(tmp_path / "plain", plan="run")
    _write_run(tmp_path / "empty", cases=0)
    with pytest.raises(api.FarmError, match=message):
        api.export(source, output)
    assert not (tmp_path / "t.json").exists()


def test_a_cache_built_from_a_run_of_eager_winners_compiles_nothing(run):
    with open_request([str(run)], [], None, {"backend": "inductor"}) as request:
        assert request.jobs == []


def test_exports_at_once_keep_each_others_entries(tmp_path):
    database = write_database(tmp_path / "db.json", CASES[0])
    others = [write_database(tmp_path / f"{m}.json", entry(f"gemm -m {m} -n 9 -k 9")) for m in range(1, 7)]
    with ThreadPoolExecutor(len(others)) as threads:
        list(threads.map(lambda other: api.export([database, other], database), others))
    assert len(read_database(database).entries) == 7
    assert len(list(tmp_path.iterdir())) == 7


@pytest.mark.parametrize(
    ("name", "cause"), [("db.json", "1 other case"), ("list.csv", "not an earlier export")]
)
def test_nothing_is_lost_unasked(run, tmp_path, name, cause):
    write_database(tmp_path / "db.json", entry("gemm -m 9 -n 9 -k 9"))
    (tmp_path / "list.csv").write_text("MIOpenDriver gemm -m 4\n")
    before = (file := tmp_path / name).read_bytes()
    with pytest.raises(api.FarmError, match=cause):
        api.export(run, file)
    assert file.read_bytes() == before
    api.export(run, file, replace=True)
    api.export(run, file)
    assert len(read_database(file).entries) == 3


def test_a_database_with_the_users_notes_is_not_replaced(run, tmp_path):
    api.export(run, file := tmp_path / "db.json")
    file.write_text(edited := file.read_text().replace('"key":', '"my_note": "ask first", "key":', 1))
    with pytest.raises(api.FarmError, match="it has the field 'my_note'"):
        api.export([file, run], file)
    assert file.read_text() == edited


def test_a_link_stays_a_link_and_a_private_file_private(run, tmp_path):
    (real := tmp_path / "real.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    api.export(run, link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert read_database(real).entries


def test_an_op_with_a_space_is_named(tmp_path):
    file = write_database(tmp_path / "db.json", CASES[0])
    file.write_text(file.read_text().replace('"gemm"', '"gemm "'))
    with pytest.raises(api.FarmError, match="`op` must be one word"):
        read_database(file)


LATER = "2026-02-01T00:00:00Z"


def _winners(file):
    return {stored.key for stored in read_database(file).entries if stored.beats_default}


@pytest.mark.parametrize(
    ("suffix", "finding", "left"),
    [
        ("csv", {"mine": {"status": "mismatch"}}, set()),
        ("parquet", {"mine": {"status": "crash"}}, {RESCUED.key}),
        ("json", {"dropped": {"A": {WON.key: "it is wrong on the model's own values"}}}, {RESCUED.key}),
        ("json", {"mine": {"status": "timeout"}}, {WON.key, RESCUED.key}),
    ],
)
def test_a_later_finding_takes_an_earlier_win_back_also_through_a_database(
    run, tmp_path, suffix, finding, left
):
    tonight = _write_run(tmp_path / "tonight", cases=1, created=LATER, **finding)
    api.export(run, old := tmp_path / "old.json")
    api.export(tonight, new := tmp_path / f"new.{suffix}")
    api.export([new, old], both := tmp_path / "both.json")
    api.export([old, tonight], old)
    assert _winners(old) == _winners(both) == left

    api.export([old, _write_run(tmp_path / "mended", created="2026-03-01T00:00:00Z")], old)
    assert _winners(old) == {WON.key, RESCUED.key}


def test_a_winner_is_exported_only_while_the_files_that_it_loaded_are_unchanged(tmp_path, caplog):
    (source := tmp_path / "gemm.cpp").write_text("a * b + c")
    files = {str(source): digest_of(source)}
    run = _write_run(tmp_path / "run", mine={"loaded_files": as_column(files)})
    api.export(run, database := tmp_path / "db.json")
    assert read_database(database).by_key[WON.key][0].files == files
    source.write_text("c - a * b")
    api.export(database, tmp_path / "copy.json")
    api.export(run, tmp_path / "again.json")
    assert _winners(tmp_path / "copy.json") == _winners(tmp_path / "again.json") == set()
    assert "2 winners taken back: gemm.cpp has changed" in caplog.text


@pytest.mark.parametrize("checked_calls", [None, 48])
def test_a_winner_that_an_earlier_farm_hardly_checked_is_left_out(tmp_path, caplog, checked_calls):
    api.export(_write_run(tmp_path / "old", mine={"checked_calls": checked_calls}), tmp_path / "db.json")
    assert _winners(tmp_path / "db.json") == set() and "checked too few" in caplog.text


SIZES = Range(pattern="gemm -m {n}", low=2, high=9, checked=(2, 9), gain_low=2.0, saved_us=9.0)
WEAKER = replace(WON, implementation="other", gain_low=1.1)


@pytest.mark.parametrize(
    ("before", "after", "loss"),
    [
        (WON, WON.without_winner(), "1 better winner"),
        (WON, replace(WON.without_winner(), versions={"torch": "99"}), "1 better winner"),
        (WON, WEAKER, "1 better winner"),
        (replace(WON, ranges=(SIZES,)), replace(WON, ranges=(replace(SIZES, high=8),)), "1 other range"),
        (WEAKER, WON, None),
        (WON, replace(WON, gain_low=1.1), None),
        (replace(WON, files={__file__: "of an earlier text"}), WEAKER, None),
    ],
)
def test_a_better_winner_or_a_range_is_not_written_over_unasked(tmp_path, before, after, loss):
    file, source = write_database(tmp_path / "db.json", before), write_database(tmp_path / "new.json", after)
    with pytest.raises(api.FarmError, match=loss) if loss else contextlib.nullcontext():
        api.export(source, file)
    assert read_database(file).entries == ((before,) if loss else (after,))


def test_one_target_of_a_database_does_not_replace_the_whole(tmp_path):
    file = write_database(tmp_path / "db.json", WON, replace(WON, target="cuda:sm_90"))
    with pytest.raises(api.FarmError, match="1 other case"):
        api.export(file, file, target="sm_90")
