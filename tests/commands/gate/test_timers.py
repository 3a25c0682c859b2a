"""Times from different timers are never ranked together."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import farm
from farm.cli.summary import print_summary
from farm.core.command_line import reproducer
from farm.core.timers import EVENTS, GRAPH, HOST_CLOCK_WITH_LAUNCH
from farm.engine.resuming import check_same_method
from farm.report.page import contents, page
from farm.store.database.merging import merge_entries
from farm.store.gate.series import case_history
from farm.store.runs.reading import find_run
from farm.tuning.outcomes import outcomes
from farm.tuning.search_log import SearchLog
from tests.databases import entry
from tests.simulated_nights import Machine, gemms, verdict_of, verdicts
from tests.synthetic_runs import row, tuning_rows, write_run

BLOCKING = HOST_CLOCK_WITH_LAUNCH


def repeats(time_us, timers, command="case", **columns):
    return [row(command, time_us, timer=timer, repeat=at, **columns) for at, timer in enumerate(timers)]


def test_compare_fails_on_a_case_whose_timer_changed_and_counts_it_nowhere(tmp_path):
    steady = repeats(10.0, [EVENTS] * 3, "steady")
    base = write_run(tmp_path / "base", steady + repeats(90.0, [BLOCKING] * 3))
    new = write_run(tmp_path / "new", steady + repeats(30.0, [EVENTS] * 3))
    for force in (False, True):
        comparison = farm.compare(base, new, force=force)
        assert (comparison.counts, comparison.ok) == ({"incomparable": 1, "same": 1}, False)
        assert (comparison.geomean, comparison.total_ratio, comparison.cases[0].ratio) == (1, 1, None)
        assert f"was {BLOCKING} and is now {EVENTS}" in comparison.cases[0].note


def test_the_setting_stops_compare_and_resume_and_is_in_a_reproducer(tmp_path):
    base = find_run(write_run(tmp_path / "base", repeats(9.0, [EVENTS])))
    new = find_run(write_run(tmp_path / "new", repeats(4.0, [GRAPH]), settings={"timer": "graph"}))
    with pytest.raises(farm.FarmError, match="--timer was events and is now graph"):
        farm.compare(tmp_path / "base", tmp_path / "new")
    assert farm.compare(tmp_path / "base", tmp_path / "new", force=True).counts == {"incomparable": 1}
    with pytest.raises(farm.FarmError, match="--timer was events and is now graph"):
        check_same_method(base.location, base.manifest, new.manifest)
    assert "--timer graph" in reproducer(row("case"), new.manifest)


def test_force_still_compares_a_cpu_with_a_gpu(tmp_path):
    cpu = write_run(tmp_path / "cpu", repeats(90.0, ["host_clock"] * 3))
    gpu = write_run(tmp_path / "gpu", repeats(9.0, [EVENTS] * 3, target="cuda:sm_90", kind="GPU"))
    assert farm.compare(cpu, gpu, force=True).counts == {"improved": 1}


@pytest.mark.parametrize(("by_events", "expected"), [(1, (BLOCKING, 90, 1)), (2, (EVENTS, 10, 2))])
def test_repeats_fold_by_their_commonest_timer_and_a_tie_by_the_wider(tmp_path, by_events, expected):
    rows = [*repeats(10.0, [EVENTS] * by_events), row("case", 90.0, timer=BLOCKING, repeat=2)]
    run = write_run(tmp_path, rows)
    (case,) = farm.compare(run, run).cases
    assert (case.timer, round(case.new_us), case.new_processes) == expected
    assert contents(find_run(run), None, 0.05)[1]["columns"]["median_us"] == [expected[1]]


def test_backends_get_no_speed_up_across_timers(tmp_path, capsys):
    rows = repeats(70.0, [BLOCKING]) + repeats(10.0, [EVENTS], backend="iree")
    rows += repeats(20.0, [EVENTS], "other") + repeats(10.0, [EVENTS], "other", backend="iree")
    run = find_run(write_run(tmp_path, rows, settings={"backend": ("eager", "iree")}))
    print_summary(run)
    printed = capsys.readouterr().out
    assert "other timer" in printed and "7.00x" not in printed and printed.count("2.00x") == 3
    (sides,) = contents(run, None, 0.05)[0]["sides"]
    assert (sides.best.compared, sides.best.geomean, sides.cases_led["iree"]) == (1, pytest.approx(2), 1)
    assert b"does not rank 1 time" in page(run, None, 0.05)
    comparison = farm.compare(tmp_path)
    assert comparison.counts["incomparable"] == 1 and "farm ab --base backend=eager" in comparison.notes[0]


def test_the_fastest_implementation_is_chosen_within_one_timer(tmp_path, capsys):
    rows = repeats(70.0, [BLOCKING]) + repeats(10.0, [EVENTS], implementation="mine")
    run = find_run(write_run(tmp_path, rows, settings={"implementation": "all"}))
    print_summary(run)
    assert "7.00x" not in capsys.readouterr().out
    assert contents(run, None, 0.05)[0]["time_breakdown"][0].total_us == 70


@pytest.mark.parametrize("before", [1, 2, "crash"])
def test_a_changed_timer_keeps_the_gate_red_until_it_is_accepted(machine, before):
    machine.factors[0] = before
    machine.night()
    machine.columns[0], machine.factors[0] = {"timer": BLOCKING}, 0.5
    for _ in range(2):
        night = machine.night()
        assert (verdicts(night), night.ok) == ({0: "incomparable"}, False)
        assert f"is now {BLOCKING}" in verdict_of(night, 0).note
    farm.accept(results=machine.results)
    night = machine.night()
    assert night.ok and verdict_of(night, 0).base_us == pytest.approx(500, rel=0.03)
    history = case_history(find_run(night.run.location), farm.load(night.run).drop_duplicates("key"), 9)
    assert (history.median_us[:2] > 0).tolist() == [[False] * 2 + [True] * 3, [True] * 5]


def test_a_changed_timer_fails_in_every_file_and_leaves_the_baseline_alone(machine):
    machine.columns[0], machine.factors[0] = {"timer": BLOCKING}, 3
    folder = Path(machine.night(outputs=True).run.location)
    assert '<failure type="incomparable"' in (folder / "junit.xml").read_text()
    assert "failed: 1 incomparable" in (folder / "summary.md").read_text()
    assert "1 case that could not be compared" in (folder / "report.html").read_text()
    machine.columns = {}
    assert verdicts(machine.night()) == {0: "regressed"}


def test_an_accepted_failure_keeps_the_timer_of_its_old_times(machine):
    machine.factors[0] = "crash"
    machine.night()
    farm.accept(results=machine.results)
    machine.columns[0], machine.factors[0] = {"timer": BLOCKING}, 3
    case = verdict_of(machine.night(), 0)
    assert (case.verdict, case.ratio) == ("fixed", None)


def test_one_process_with_another_timer_is_outvoted(machine):
    machine.columns[0] = lambda repeat: {} if repeat else {"timer": BLOCKING, "median_us": 9000.0}
    night = machine.night()
    assert night.ok and verdict_of(night, 0).ratio == pytest.approx(1, rel=0.05)


def test_another_setting_does_not_continue_a_series(machine):
    with pytest.raises(farm.FarmError, match="--timer was events and is now graph"):
        machine.night(timer="graph", series="list-on-test-cpu")
    comparison = machine.night(timer="graph").comparison
    assert comparison.counts == {"added": 12}
    assert "--timer was events and is now graph" in comparison.objections[0]


def test_a_pair_counts_only_if_its_sides_share_a_timer(tmp_path):
    machine = Machine(tmp_path, gemms(2), noise=0.001)
    machine.base_columns = {
        0: {"timer": BLOCKING},
        1: lambda pair: {"timer": BLOCKING, "median_us": 9000.0} if pair == 2 else {},
    }
    night = machine.night(base=["env.OLD=1"])
    assert (verdicts(night), night.ok) == ({0: "incomparable"}, False)
    assert verdict_of(night, 1).ratio == pytest.approx(1, rel=0.01)


def tuned(timer_of):
    rows = tuning_rows("case", default_us=20.0, searched_us=10.0, confirmed_us=10.0)
    return [trial | {"timer": timer_of(trial)} for trial in rows]


@pytest.mark.parametrize("stage", ["search", "confirm"])
def test_a_race_with_two_timers_has_no_winner(tmp_path, stage):
    rows = tuned(lambda trial: BLOCKING if (trial["stage"], trial["role"]) == (stage, "default") else EVENTS)
    (outcome,) = outcomes(find_run(write_run(tmp_path, rows, plan="tune")))
    assert (outcome.verdict, outcome.gain) == ("unranked", 1)


def test_a_winner_has_the_times_of_one_timer_and_its_entry_names_it(tmp_path):
    rows = tuned(lambda trial: EVENTS)
    again = tuning_rows("case", default_us=90.0, searched_us=60.0, confirmed_us=60.0, timer=BLOCKING)[-3:]
    run = write_run(
        tmp_path / "run", rows + [trial | {"race": 3, "checked_calls": 300} for trial in again], plan="tune"
    )
    farm.export(run, tmp_path / "tuning.json")
    (written,) = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert [written[name] for name in ("verdict", "timer", "default_us", "tuned_us")] == [
        "win",
        BLOCKING,
        90,
        60,
    ]
    assert written["gain_low"] <= 1.5 and written["gain_high"] >= 2


def test_races_with_different_timers_are_joined_only_by_a_shared_entrant():
    def race(number, timer, **times):
        columns = {"stage": "search", "race": number, "role": "candidate", "timer": timer}
        return [row("case", time, implementation=name, **columns) for name, time in times.items()]

    rows = tuned(lambda trial: BLOCKING)[:1] + race(1, BLOCKING, a=80.0)
    log = SearchLog(rows + race(2, EVENTS, a=8.0, b=16.0) + race(3, EVENTS, c=9.0))
    assert {candidate.implementation: round(time) for candidate, time in log.times.items()} == {
        "a": 80,
        "b": 160,
    }


@pytest.mark.parametrize("default_backend", ["eager", "iree"])
def test_merging_takes_the_timer_that_was_used_last_whatever_the_times(default_backend):
    old = entry(timer=GRAPH, tuned_us=3.0, gain_low=5.0, default_backend=default_backend)
    new = entry(timer=EVENTS, measured="2026-02-01T00:00:00Z")
    better = replace(new, gain_low=1.95, measured="2025-01-01T00:00:00Z")
    assert merge_entries([old, new]) == merge_entries([new, old]) == [new]
    assert merge_entries([old, new, better]) == [better]
