import json
from dataclasses import replace

import pytest

import farm as api
from farm.commands import plan
from farm.core.settings import Settings
from tests.command_line import QUICK, farm
from tests.databases import entry, write_database

pytestmark = pytest.mark.slow

PLUGIN = """
from registry import implementation

@implementation("gemm", name="mine", level=1, space={"tile": [1, 2, 3]})
def build(signature, target, tile):
    return lambda a, b: a @ b
"""
WON, ELSEWHERE, TIED, ABSENT = CASES = [f"gemm -m {m} -n 8 -k 8 -F 1" for m in (4, 5, 6, 7)]
RUN = ("run", "list.txt", "--name", "tuned", "--workers", "1", "--device", "cpu", *QUICK)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("winners")
    (folder / "list.txt").write_text("\n".join(CASES))
    (folder / "mine.py").write_text(PLUGIN)
    entries = [
        entry(WON, {"tile": 3}, implementation="mine", target="cpu:another"),
        entry(WON, {"tile": 2}, implementation="mine", versions={"torch": "1.0"}),
        entry(ELSEWHERE, implementation="only_on_that_gpu", target="cuda:sm_90"),
        entry(TIED, verdict="tie"),
    ]
    write_database(folder / "db.json", *entries)
    write_database(folder / "same.csv", *reversed(entries))
    write_database(folder / "other.json", *entries[1:])
    return folder


@pytest.fixture(scope="module")
def done(folder):
    return farm(*RUN, "--plugin", "mine.py", "--tuning-db", "db.json", cwd=folder)


def test_a_slot_runs_only_the_winners_of_its_own_target(folder, done):
    rows = api.load(folder / "results" / "tuned")
    assert rows["status"].tolist() == ["ok"] * 4
    assert rows["implementation"].tolist() == ["mine", "torch", "torch", "torch"]
    assert json.loads(rows["config"][0]) == {"tile": 2}
    assert rows["tuned"].eq(True).tolist() == [True, False, False, False]


def test_it_says_what_was_not_tuned_and_what_is_stale(done):
    assert "no entry for 1 of 4 cases, which will run the default; the first is at list.txt:4" in done.stderr
    assert "1 winner: stale, tuned with torch 1.0" in done.stderr
    assert "1 of 4 rows ran a winner from db.json" in done.stdout


def test_resuming_needs_the_same_entries_in_any_format(folder, done):
    resume = (*RUN, "--plugin", "mine.py", "--resume")
    for other in (("--tuning-db", "other.json"), ()):
        assert "--tuning-db was db.json" in farm(*resume, *other, cwd=folder, expect=2).stderr
    farm(*resume, "--tuning-db", "same.csv", cwd=folder)


def test_a_winner_whose_plugin_is_missing_stops_the_run(folder):
    refused = farm(*RUN, "--name", "bare", "--tuning-db", "db.json", cwd=folder, expect=2)
    assert "no loaded plugin registers (gemm/mine)" in refused.stderr


def test_a_stated_implementation_is_not_overruled_in_silence(folder):
    with pytest.raises(api.FarmError, match="leave those flags out"):
        api.run(folder / "list.txt", tuning_db=folder / "db.json", implementation="torch")


@pytest.mark.parametrize(
    ("backends", "expected"),
    [(("eager",), [("iree", True)]), (("eager", "iree"), [("eager", False), ("iree", True)])],
)
def test_a_winner_replaces_one_job_and_other_backends_run_alongside(folder, tmp_path, backends, expected):
    won = entry(WON, {"iree.tile": 8}, backend="iree")
    tied_there = replace(won, device="another", verdict="tie")
    settings = Settings(
        backend=backends, tuning_db=str(write_database(tmp_path / "db.json", won, tied_there))
    )
    jobs = list(plan.measurements(api.parse(folder / "list.txt").cases[:1], settings))
    assert [
        (job.candidate.backend, bool(job.candidate.config))
        for job in (planned.on(won.place) for planned in jobs)
    ] == expected
    assert [job.on(tied_there.place).candidate.backend for job in jobs] == list(backends)


def test_a_winner_with_an_unknown_knob_is_an_error(folder):
    write_database(folder / "knob.json", entry(WON, {"tiel": 2}, implementation="mine"))
    options = ("--plugin", "mine.py", "--tuning-db", "knob.json", "--name", "knob")
    farm(*RUN, *options, cwd=folder, expect=1)
    row = api.load(folder / "results" / "knob").iloc[0]
    assert row.status == "error" and "tiel" in row.message
