"""A gate passes only on evidence, and its outputs agree on whether it did."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import farm
from farm.core.status import NOT_THE_SAME_CASE
from tests.simulated_nights import Machine, gemms
from tests.synthetic_runs import row, write_run


def fails(status, message="planted"):
    return {"status": status, "message": message}


def scattered(repeat):
    return 10 if repeat % 2 else 0.1


OTHER_PROBLEM = fails("error", f"double has other inputs here, {NOT_THE_SAME_CASE}")
SET_UPS = {
    "unchanged": (True, {}),
    "a wrong kernel is mended": (True, {"base_columns": dict.fromkeys(range(3), fails("mismatch"))}),
    "one case is new": (True, {"base_columns": {0: fails("error", "unknown command double")}}),
    "one case is undecided": (True, {"factors": {0: scattered}}),
    "most are undecided": (False, {"factors": {0: scattered, 1: scattered}}),
    "wrong on both sides": (False, {"factors": {0: "mismatch"}}),
    "a rejected line": (False, {"lines": [*gemms(3), "gemm -m many"]}),
    "all unsupported": (False, {"factors": dict.fromkeys(range(3), "unsupported")}),
    "all added": (False, {"base_columns": dict.fromkeys(range(3), fails("unsupported"))}),
    "the base never ran": (False, {"base_columns": dict.fromkeys(range(3), fails("error"))}),
    "an edited problem": (False, {"base_columns": {0: OTHER_PROBLEM}}),
}


class PairedMachine(Machine):
    """On a PairedMachine a failure of the new side is one of the base side too."""

    def rows(self, job, kind):
        new = self.row(job, kind)
        failure = self.base_columns.get(job.line - 1)
        base = (row(**job.row(), **failure) if failure else new) | {"stage": "base", "role": "base"}
        if new["status"] != "ok" or base["status"] != "ok":
            return [base, new]
        return [
            base | {"median_us": 1000.0},
            new | {"pair_ratio": new["median_us"] / 1000, "pair_error": 0.001},
        ]


def assert_outputs_agree(result, passes):
    folder = Path(result.run.location)
    assert result.ok == farm.compare(folder).ok == passes
    assert (ElementTree.parse(folder / "junit.xml").getroot().get("failures") == "0") == passes
    assert ("passed" if passes else "failed") in (folder / "summary.md").read_text().splitlines()[0]


@pytest.fixture(autouse=True)
def without_the_report(monkeypatch):
    monkeypatch.setattr("farm.commands.ci_files.page", lambda *arguments: b"")


@pytest.mark.parametrize(
    ("command", "set_up"),
    [
        *(("ab", set_up) for set_up in SET_UPS),
        *(("nightly", set_up) for set_up in ("unchanged", "most are undecided", "all added")),
    ],
)
def test_two_sides_pass_only_on_evidence(tmp_path, monkeypatch, command, set_up):
    passes, attributes = SET_UPS[set_up]
    machine = PairedMachine(tmp_path, gemms(3), noise=0.001)
    vars(machine).update(attributes)
    settings = {"base": ["env.OLD=1"], "max_pairs": 4, "min_effect": 0.2}
    result = (
        machine.ab(monkeypatch, **settings) if command == "ab" else machine.night(outputs=True, **settings)
    )
    assert_outputs_agree(result, passes)


def test_a_known_failure_and_a_stated_share_of_undecided_cases_pass_ab(tmp_path, monkeypatch):
    machine = PairedMachine(tmp_path, gemms(2))
    machine.factors = {0: "mismatch", 1: scattered}
    result = machine.ab(monkeypatch, known_failures=machine.lines[:1], max_undecided=1, max_pairs=4)
    assert_outputs_agree(result, passes=True)


def test_a_night_that_times_nothing_fails(tmp_path):
    machine = Machine(tmp_path, gemms(2))
    machine.factors = dict.fromkeys(range(2), "unsupported")
    assert_outputs_agree(machine.night(outputs=True), passes=False)


@pytest.mark.parametrize(
    ("status", "repeats", "passes"), [("ok", 5, True), ("ok", 1, False), ("unsupported", 5, False)]
)
def test_compare_passes_only_on_evidence(tmp_path, status, repeats, passes):
    rows = [
        row("case", 10 if status == "ok" else None, status=status, repeat=repeat) for repeat in range(repeats)
    ]
    assert farm.compare(write_run(tmp_path / "base", rows), write_run(tmp_path / "new", rows)).ok == passes
