import csv
import io
import random

import pytest

import farm
from tests import command_line
from tests.synthetic_runs import row, write_run


def measured(command, time_us, repeats=5, **columns):
    noise = random.Random(f"{command}{time_us}")
    return [row(command, time_us * noise.gauss(1, 0.004), repeat=n, **columns) for n in range(repeats)]


def failed(command, status="error"):
    return [row(command, status=status, message="=cmd() went wrong\nmore")]


def by_command(comparison):
    return {case.command: case.verdict for case in comparison.cases}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each case is named after its verdict."""
    folder = tmp_path_factory.mktemp("runs")
    sides = {
        "regressed": (measured("regressed", 100, count=10), measured("regressed", 200, count=10)),
        "improved": (measured("improved", 100), measured("improved", 50)),
        "same": (measured("same", 100), measured("same", 100)),
        "undecided": (measured("undecided", 100, 1), measured("undecided", 800, 1)),
        "broken": (measured("broken", 100), measured("broken", 100, 4) + failed("broken", "mismatch")),
        "fixed": (failed("fixed"), measured("fixed", 100)),
        "added": ([], measured("added", 100)),
        "missing": (measured("missing", 100), []),
    }
    for side, (name, torch) in enumerate([("base", "2.0"), ("new", "2.1")]):
        slot = {
            "kind": "Test CPU",
            "device": "Test CPU",
            "target": "cpu:test",
            "host": "node",
            "torch": torch,
        }
        rows = [result for pair in sides.values() for result in pair[side]]
        write_run(folder / "results" / name, rows, environments={"slot": slot})
    return folder


def test_every_verdict_and_both_totals(folder):
    comparison = farm.compare("base", "new", results=folder / "results")
    assert len(comparison.cases) == 8
    assert all(command == verdict for command, verdict in by_command(comparison).items())
    assert {case.verdict for case in comparison.cases if case.fails_gate} == {
        "regressed",
        "broken",
        "missing",
    }
    first = comparison.cases[0]
    assert first.low < first.ratio == pytest.approx(2, rel=0.01) and first.ratio < first.high
    assert comparison.geomean == pytest.approx(8 ** (1 / 4), rel=0.01)
    assert comparison.total_ratio == pytest.approx(2950 / 1300, rel=0.01)
    assert [(change.name, change.base, change.new) for change in comparison.changes] == [
        ("torch", "2.0", "2.1")
    ]


def test_a_run_against_itself_is_settled_by_one_command(folder):
    assert len(farm.compare("new", "new", results=folder / "results").settle) == 1


def test_the_command_prints_a_table_json_or_csv(folder):
    table = command_line.farm("compare", "base", "new", cwd=folder, expect=1).stdout
    assert "farm run list.txt --resume --name new --repeats 5" in table
    assert "1 regressed, 1 broken, 1 missing" in table
    records = command_line.json_lines(
        command_line.farm("compare", "new", "new", "--format", "json", cwd=folder, expect=1).stdout
    )
    assert {"key", "backend", "ratio", "verdict"} <= records[0].keys()
    text = command_line.farm("compare", "base", "new", "--format", "csv", cwd=folder, expect=1).stdout
    assert all(line["verdict"] == line["command"] for line in csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("before", "after", "verdict", "ok"),
    [
        ("ok", "unsupported", "missing", False),
        ("unsupported", "ok", "added", True),
        ("unsupported", "unsupported", "same", True),
        ("unsupported", "crash", "broken", False),
        ("timeout", "timeout", "broken", False),
        (None, "error", "broken", False),
    ],
)
def test_changes_of_status(tmp_path, before, after, verdict, ok):
    for name, status in (("base", before), ("new", after)):
        rows = [] if status is None else measured("case", 10) if status == "ok" else failed("case", status)
        write_run(tmp_path / name, rows + measured("other", 10))
    comparison = farm.compare(tmp_path / "base", tmp_path / "new")
    assert (by_command(comparison)["case"], comparison.ok) == (verdict, ok)


@pytest.mark.parametrize(
    ("columns", "settings", "reason"),
    [
        ({"kind": "Other"}, {}, "the device was Test CPU"),
        ({}, {"threads": 2}, "--threads was 1 and is now 2"),
    ],
)
def test_other_devices_and_timing_settings_are_compared_only_on_request(tmp_path, columns, settings, reason):
    base = write_run(tmp_path / "base", measured("case", 10))
    new = write_run(tmp_path / "new", measured("case", 20, **columns), settings=settings)
    with pytest.raises(farm.FarmError, match=reason):
        farm.compare(base, new)
    forced = farm.compare(base, new, force=True)
    assert by_command(forced) == {"case": "regressed"}
    assert reason in forced.notes[0]


def test_two_backends_of_one_run(tmp_path):
    rows = measured("a", 10) + measured("a", 5, backend="iree") + measured("b", 10)
    run = write_run(tmp_path / "run", rows, settings={"backend": ("eager", "iree")})
    assert by_command(farm.compare(run)) == {"a": "improved", "b": "missing"}
    assert by_command(farm.compare(run, backend=["iree", "eager"])) == {"a": "regressed", "b": "added"}
    with pytest.raises(farm.FarmError, match="no rows have the backend ire"):
        farm.compare(run, backend=["eager", "ire"])


def test_a_case_that_ran_on_another_kind_has_not_disappeared(tmp_path):
    for name, kinds in (("base", "AB"), ("new", "BA")):
        rows = [
            measured(case, 10, kind=kind, environment=kind) for case, kind in zip("xy", kinds, strict=True)
        ]
        write_run(tmp_path / name, rows[0] + rows[1])
    assert farm.compare(tmp_path / "base", tmp_path / "new").counts == {"undecided": 4}


def test_an_unfinished_run_is_said_to_be_so(tmp_path):
    base = write_run(tmp_path / "base", measured("a", 10))
    new = write_run(tmp_path / "new", measured("a", 10), finished=False)
    assert farm.compare(base, new).notes == ["new is interrupted, so it may lack cases."]
    with pytest.raises(farm.FarmError, match="no measurements yet"):
        farm.compare(base, write_run(tmp_path / "empty", [], finished=False))
