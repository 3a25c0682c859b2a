"""Nights on a simulated machine, where the right answer is known."""

from collections import Counter

import pytest

import farm
from tests.simulated_nights import Machine, gemms, verdict_of, verdicts


def processes(machine):
    return Counter(job.line - 1 for job in machine.jobs)


def test_the_first_night_sets_the_baseline_and_a_quiet_one_measures_once(tmp_path):
    machine = Machine(tmp_path, gemms(12), noise=0.005)
    first = machine.night()
    assert first.ok and first.comparison.counts == {"added": 12}
    assert "first night" in first.comparison.notes[0]
    assert len({job.generation for job in machine.jobs}) == 5
    second = machine.night()
    assert second.ok and second.comparison.counts == {"same": 12}
    assert set(processes(machine).values()) == {1}


def test_unchanged_nights_on_a_noisy_machine_stay_green(tmp_path):
    machine = Machine(tmp_path, gemms(40), noise=0.05)
    assert all(machine.night().ok for _ in range(6))


def test_a_regression_is_confirmed_in_fresh_processes_and_compare_agrees(machine):
    machine.factors[3] = 1.2
    night = machine.night()
    assert not night.ok and verdicts(night) == {3: "regressed"}
    assert verdict_of(night, 3).ratio == pytest.approx(1.2, rel=0.03)
    assert sorted(job.generation for job in machine.jobs if job.line == 4) == [0, 1, 2, 3]
    assert (farm.load(night.run)["stage"] == "recheck").sum() == len(machine.jobs) - 12
    assert farm.compare("night-1", night.run, results=machine.results).cases == night.comparison.cases
    from_rows = farm.compare("night-1", night.run, results=machine.results, history=False)
    assert [case.line for case in from_rows.cases if case.fails_gate] == [4]


def test_a_fluke_is_not_confirmed(machine):
    machine.factors[3] = lambda repeat: 1.66 if repeat == 0 else 1
    night = machine.night()
    assert night.ok and verdict_of(night, 3).verdict == "same"


def test_a_fluke_does_not_hide_a_regression(machine):
    machine.factors[3] = lambda repeat: 2 if repeat == 1 else 1.2
    assert verdicts(machine.night()) == {3: "regressed"}


def test_a_slow_machine_is_not_a_regression_but_slow_kernels_everywhere_are(machine):
    machine.slowness = 1.4
    night = machine.night()
    assert not night.ok and night.comparison.counts == {"undecided": 12}
    assert "machine ran 1.40x slower" in night.comparison.notes[0]
    machine.slowness, machine.factors = 1, dict.fromkeys(range(12), 1.4)
    assert machine.night().comparison.counts == {"regressed": 12}


def test_a_baseline_from_a_slow_spell_is_replaced(tmp_path):
    machine = Machine(tmp_path, gemms(12))
    machine.slowness = 1.5
    machine.night()
    machine.slowness = 1
    assert verdicts(machine.night()) == {}
    machine.factors[3] = 1.2
    assert verdicts(machine.night()) == {3: "regressed"}


def test_a_new_numpy_does_not_pass_for_a_slow_machine(machine):
    machine.software["numpy"], machine.control_factor, machine.factors[3] = "2.1", 1.4, 1.2
    night = machine.night()
    assert verdicts(night) == {3: "regressed"}
    assert [(change.name, change.new) for change in night.comparison.changes] == [("numpy", "2.1")]
    machine.factors[4] = 1.2
    assert verdicts(machine.night()) == {3: "regressed", 4: "regressed"}


@pytest.mark.parametrize("slowness", [0.7, 1.4])
def test_a_new_numpy_on_a_changed_machine_neither_hides_nor_invents_a_regression(machine, slowness):
    machine.software["numpy"], machine.slowness = "2.1", slowness
    machine.factors = dict.fromkeys(range(12), max(1, 1 / slowness))
    night = machine.night()
    assert not night.ok and night.comparison.counts == {"undecided": 12}


def test_a_regression_stays_red_until_it_is_fixed(machine):
    machine.factors[3] = 1.2
    for slowness in (1, 1, 1.5, 1 / 1.2, 1):
        machine.slowness = slowness
        case = verdict_of(machine.night(), 3)
        assert (case.verdict, case.fails_gate, case.since) == ("regressed", True, "night-2")
    machine.factors.clear()
    night = machine.night()
    assert night.ok and verdict_of(night, 3).note == "no longer regressed"


def test_slow_drift_adds_up(machine):
    for nights in range(1, 13):
        machine.factors[3] = 1.01**nights
        if not (night := machine.night()).ok:
            break
    assert verdicts(night) == {3: "regressed"} and nights >= 5


@pytest.mark.parametrize(("nights", "afterwards"), [(1, {}), (2, {3: "regressed"})])
def test_a_gain_becomes_the_baseline_once_it_lasts(machine, nights, afterwards):
    machine.factors[3] = 0.7
    for _ in range(nights):
        assert verdicts(machine.night()) == {3: "improved"}
    machine.factors.clear()
    assert verdicts(machine.night()) == afterwards


def test_a_failure_is_confirmed_and_stays_red_until_it_is_fixed(machine):
    machine.factors[3] = "crash"
    for runs in (2, 1):
        night = machine.night()
        assert not night.ok and verdicts(night) == {3: "broken"}
        assert processes(machine)[3] == runs
    machine.factors.clear()
    night = machine.night()
    assert night.ok and verdicts(night) == {3: "fixed"}


@pytest.mark.parametrize(("status", "ok"), [("crash", True), ("timeout", True), ("mismatch", False)])
def test_one_crash_is_excused_but_not_one_wrong_answer(machine, status, ok):
    machine.factors[3] = lambda repeat: status if repeat == 0 else 1
    assert machine.night().ok == ok


def test_a_failure_on_the_first_night_is_no_baseline(tmp_path):
    machine = Machine(tmp_path, gemms(2))
    machine.factors = {0: "error", 1: "unsupported"}
    assert verdicts(machine.night()) == {0: "broken", 1: "added"}
    assert verdicts(machine.night()) == {0: "broken"}
    machine.lines[0] = "# gone"
    night = machine.night()
    assert not night.comparison.has_failures and len(night.comparison.cases) == 1


def test_cases_come_and_go(machine):
    machine.lines[3] = gemms(1, first=100)[0]
    assert machine.night().comparison.counts == {"missing": 1, "added": 1, "same": 11}
    assert machine.night().comparison.counts == {"missing": 1, "same": 12}
    machine.lines.append(gemms(1, first=4)[0])
    assert machine.night().ok


def test_a_rejected_line_fails_the_night(machine):
    machine.lines.append("MIOpenDriver gemm -m nonsense")
    night = machine.night()
    assert not night.comparison.ok and not night.ok


def test_known_failures_by_key_by_command_and_by_backend(tmp_path, caplog):
    machine = Machine(tmp_path, gemms(4))
    machine.factors = dict.fromkeys(range(3), "error")
    machine.file.write_text(machine.lines[0])
    key = farm.parse(machine.file).cases[0].key
    config = tmp_path / "gate.toml"
    names = [key, "MIOpenDriver gemm -k 8 -n 8 -m 2", "inductor: gemm -m 3 -n 8 -k 8", "gemm -m 99"]
    config.write_text(f"known_failures = {names}\r\n", "utf-8-sig")
    night = machine.night(config=config, backend=["eager", "inductor"])
    assert night.comparison.counts["broken"] == 6
    assert [(case.line, case.backend) for case in night.comparison.cases if case.fails_gate] == [(3, "eager")]
    assert "names no case of this run: gemm -m 99" in caplog.text
    machine.factors.clear()
    night = machine.night(config=config, backend=["eager", "inductor"])
    assert sum("can leave known_failures" in case.note for case in night.comparison.cases) == 5


@pytest.mark.parametrize("name", ["abc123", "gemm -m many", "eager:"])
def test_a_mistyped_known_failure_is_refused_before_anything_runs(tmp_path, name):
    machine = Machine(tmp_path, gemms(1))
    with pytest.raises(farm.FarmError, match="neither a case's key nor a command"):
        machine.night(known_failures=[name])
    assert not machine.results.exists()


def test_each_kind_is_judged_and_measured_again_by_itself(tmp_path):
    machine = Machine(tmp_path, gemms(6), noise=0.003)
    machine.kinds = ["A", "B"]
    with pytest.raises(farm.FarmError, match="use --kind or --each-kind"):
        machine.night()
    machine.night(each_kind=True)
    machine.factors[2, "B"] = 1.3
    night = machine.night(each_kind=True)
    assert [(case.line, case.kind) for case in night.comparison.cases if case.fails_gate] == [(3, "B")]
    assert {job.kind for job in machine.jobs if job.repeat} == {"B"}


def test_an_interrupted_night_leaves_no_entry_and_resumes(machine):
    def interrupted(repeat):
        if repeat == 2:
            raise KeyboardInterrupt
        return 1.3

    machine.factors[3] = interrupted
    with pytest.raises(KeyboardInterrupt):
        machine.night(name="cut")
    assert len(list(machine.results.glob("nightly-history/*/*"))) == 1
    machine.factors[3] = 1.3
    assert verdicts(machine.night(name="cut", resume=True, outputs=True)) == {3: "regressed"}
    assert [job.repeat for job in machine.jobs] == [2, 3]
    with pytest.raises(farm.FarmError, match="nothing to resume"):
        machine.night(name="cut", resume=True)
