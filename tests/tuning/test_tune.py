"""`farm tune` on real Ray, with planted speeds and faults."""

import json
import signal

import pytest

import farm as api
from registry.implementations import temporary_registrations
from tests.command_line import farm, json_lines, start_farm, wait_until

pytestmark = pytest.mark.slow

with temporary_registrations():
    from tests.plugins import candidates as planted

STORIES = (planted.FAULTS, planted.TIED, planted.BROKEN_DEFAULT, planted.LUCKY)
ONE_SLOT = ("--device", "cpu", "--workers", 1, "--name", "t")
TUNE = ("tune", "list.txt", "--plugin", planted.__file__, "--implementation", "planted", *ONE_SLOT)


def write_list(folder, stories):
    (folder / "list.txt").write_text("".join(f"3\tMIOpenDriver gemm -m 8 -n 8 -k {k}\n" for k in stories))
    return {"cwd": folder, "env": {"FAULT_FOLDER": str(folder)}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tune")


@pytest.fixture(scope="module")
def done(folder):
    return farm(
        *TUNE,
        "--timeout",
        2,
        "--build-timeout",
        3,
        "--format",
        "json",
        **write_list(folder, STORIES),
        expect=1,
    )


@pytest.fixture(scope="module")
def cases(done):
    return dict(zip(STORIES, json_lines(done.stdout), strict=True))


def trials(folder, case):
    rows = api.load(folder / "results" / "t")
    rows = rows[rows["key"] == case["key"]]
    return rows.assign(behaviour=[json.loads(text)["behaviour"] for text in rows["config"]])


def test_each_faulty_candidate_costs_one_row_and_none_wins(folder, cases):
    case = cases[planted.FAULTS]
    assert (case["verdict"], case["config"]) == ("win", '{"behaviour": "fast"}')
    faulty = trials(folder, case).query("status != 'ok'")
    assert sorted(zip(faulty["behaviour"], faulty["status"], strict=True)) == sorted(
        {
            "declined": "unsupported",
            "raises": "error",
            "hang": "timeout",
            **dict.fromkeys(("segfault", "late_segfault"), "crash"),
            **dict.fromkeys(("wrong", "late_wrong", "cached", "scribbles"), "mismatch"),
            **dict.fromkeys(("half", "tf32_left_on", "tf32_for_a_moment"), "mismatch"),
        }.items()
    )


def test_the_gain_is_that_of_fresh_processes(folder, cases):
    case = cases[planted.FAULTS]
    rows = trials(folder, case)
    fresh, earlier = rows.query("stage == 'confirm'"), rows.query("stage != 'confirm'")
    assert fresh["process"].nunique() == 2
    assert set(fresh["process"]).isdisjoint(earlier["process"])
    medians = fresh.groupby("role")["median_us"].median()
    assert (case["default_us"], case["tuned_us"]) == pytest.approx((medians["default"], medians["candidate"]))
    assert 1 < case["gain_low"] <= case["gain"] <= case["gain_high"]
    assert case["saved_us"] == pytest.approx(3 * (case["default_us"] - case["tuned_us"]))


def test_equals_and_a_candidate_that_was_fast_only_once_leave_the_default(folder, cases):
    for story in (planted.TIED, planted.LUCKY):
        assert [cases[story][name] for name in ("verdict", "config", "gain")] == [
            "tie",
            '{"behaviour": "slow"}',
            1,
        ]
    assert "confirm" in set(trials(folder, cases[planted.LUCKY])["stage"])


def test_a_wrong_default_is_a_failure_and_gets_a_replacement_without_a_gain(cases, done):
    case = cases[planted.BROKEN_DEFAULT]
    assert [case[name] for name in ("verdict", "status", "gain")] == ["no_default", "mismatch", None]
    assert case["config"] == '{"behaviour": "fast"}'
    assert "list.txt:3: mismatch" in done.stderr


def test_show_prints_the_report_again(folder, done):
    report = farm("show", "t", cwd=folder).stdout
    assert report in done.stderr
    assert "4 cases: 1 faster, 2 where the default stays, 1 without a working default" in report
    assert "Per pass, as estimated" in report


def test_the_database_has_what_was_reported(folder, cases):
    api.export(folder / "results" / "t", folder / "db.json")
    entries = {entry["key"]: entry for entry in json.loads((folder / "db.json").read_text())["entries"]}
    for case in cases.values():
        entry = entries[case["key"]]
        assert (entry["verdict"], entry["config"]) == (case["verdict"], json.loads(case["config"]))
        assert entry["tuned_us"] == pytest.approx(case["tuned_us"], rel=1e-5)


def test_an_interrupted_search_resumes_without_trying_anything_twice(tmp_path):
    where = write_list(tmp_path, [planted.TIED, planted.GATED])
    with start_farm(*TUNE, **where) as first:
        wait_until((tmp_path / "waiting").exists)
        first.send_signal(signal.SIGINT)
        first.communicate(timeout=60)
    assert first.returncode == 130
    assert "1 not yet confirmed" in farm("show", "t", **where).stdout.splitlines()[-3]
    (tmp_path / "open").touch()
    _, gated = json_lines(farm(*TUNE, "--resume", "--format", "json", **where).stdout)
    assert (gated["verdict"], gated["config"]) == ("win", '{"behaviour": "fast"}')
    assert trials(tmp_path, gated).query("stage == 'search'")["behaviour"].is_unique
