"""What a report says, on runs with planted times."""

import numpy as np
import pytest

from farm.core.answers import Answer
from farm.report import payload
from farm.report.page import contents
from farm.store.runs.reading import find_run
from tests import command_line
from tests.simulated_nights import Machine, gemms
from tests.synthetic_runs import row, tuning_rows, write_run


def report_of(run, base=None):
    return contents(find_run(run), base and find_run(base), 0.05)


def shown_for(tmp_path, rows, **options):
    return report_of(write_run(tmp_path / "run", rows, **options))[0]


def test_time_is_count_times_the_median_of_processes(tmp_path):
    rows = [row("a", time, count=10, repeat=n) for n, time in enumerate([9, 10, 50])]
    rows += [
        row("b", 890, op="conv"),
        row("c", 10),
        row("d", 10**6),
        row("d", status="crash", message="", repeat=1),
    ]
    (time_breakdown,) = shown_for(tmp_path, rows)["time_breakdown"]
    assert (time_breakdown.total_us, time_breakdown.untimed, time_breakdown.vital) == (1000, 1, 1)
    assert [case["command"] for case in time_breakdown.costliest] == ["b", "a", "c"]
    assert {total.op: total.by_direction for total in time_breakdown.by_op} == {
        "conv": {"fwd": 890},
        "gemm": {"fwd": 110},
    }


def test_failures_are_grouped_by_cause_with_the_smallest_first(tmp_path):
    rows = [row(f"m{n}", status="mismatch", message=f"error {n}.5 at 0x{n}f", bytes=n) for n in (3, 1, 2)]
    failures = shown_for(tmp_path, [row("c", status="crash", message="SIGSEGV"), *rows])["failures"]
    assert [(cause.status, cause.results) for cause in failures.commonest] == [("mismatch", 3), ("crash", 1)]
    assert failures.commonest[0].examples[0]["reproducer"].startswith("echo m1 | farm check -")


def test_a_case_is_set_against_its_nearer_ceiling(tmp_path):
    rows = [row("compute", 20, flops=1e6, bytes=1e3), row("memory", 400, flops=1e3, bytes=1e6)]
    (roofline,) = shown_for(tmp_path, rows)["rooflines"]
    assert [(case["bound"], round(case["of_roof"], 9)) for case in roofline.furthest] == [
        ("memory", 0.25),
        ("compute", 0.5),
    ]


def test_a_case_that_beats_the_probe_raises_the_roof(tmp_path):
    (roofline,) = shown_for(tmp_path, [row("fast", 5, flops=1e6)])["rooflines"]
    assert (roofline.flops_per_s, roofline.raised) == ({"float32": pytest.approx(200e9)}, ["float32"])


def test_a_speed_up_covers_what_both_backends_timed(tmp_path):
    times = {"a": (100, 25), "b": (100, 101), "c": (1000, None)}
    rows = [
        row(case, time, backend=backend, count=2, status="ok" if time else "unsupported", message="")
        for case, pair in times.items()
        for backend, time in zip(("eager", "iree"), pair, strict=True)
    ]
    (side,) = shown_for(tmp_path, rows, settings={"backend": ("iree", "eager")})["sides"]
    eager, iree = side.summary.standings
    assert (eager.kernel, eager.total_us, side.best, side.best_us) == ("eager", 2400, iree, 2250)
    assert (iree.compared, iree.base_us, iree.compared_us) == (2, 400, 252)
    assert (side.cases_led["eager"], side.cases_led["iree"]) == (0, 1)
    assert iree.geomean == pytest.approx(2, rel=0.01)
    assert side.listed[0].entries["iree"].status == "unsupported"


def test_a_gain_comes_from_the_confirmation_and_not_the_search(tmp_path):
    rows = tuning_rows("won", default_us=100, searched_us=20, confirmed_us=50, count=3)
    rows += tuning_rows("lucky", default_us=100, searched_us=50, confirmed_us=100)
    (gains,) = shown_for(tmp_path, rows, plan="tune")["gains"]
    assert (gains.saved_us, gains.default_us) == pytest.approx((150, 400))
    assert gains.verdicts == {"win": 1, "tie": 1}


def test_regressions_against_another_run_are_ranked_by_the_time_lost(tmp_path):
    def rows(**times):
        return [row(case, time + n / 100, repeat=n) for case, time in times.items() for n in range(4)]

    base = write_run(tmp_path / "base", rows(small=10, large=1000, gone=5))
    changes = report_of(write_run(tmp_path / "new", rows(small=30, large=1200)), base)[0]["changes"]
    assert [(case["command"], case["result"]) for case in changes.listed] == [
        ("large", 1),
        ("small", 0),
        ("gone", None),
    ]
    assert changes.lost_us == pytest.approx(220)


def test_a_changed_answer_is_a_failure_although_its_rows_passed(tmp_path):
    def run(name, total):
        answer = Answer("inputs", "", ["float32[4]"], [[total]], [[0.01]]).as_column()
        return write_run(tmp_path / name, [row("a", 10, answer=answer)])

    shown = report_of(run("new", 2.0), run("base", 1.0))[0]
    assert (shown["statuses"], shown["failed_cases"], shown["time_breakdown"]) == ({"mismatch": 1}, 1, [])
    assert shown["failures"].commonest[0].headline.startswith("the answer differs")


def test_a_night_has_the_history_up_to_itself(tmp_path):
    machine = Machine(tmp_path, gemms(3), noise=0)
    first = machine.night().run.location
    machine.factors[1] = 2
    second = machine.night().run.location
    machine.night()
    assert report_of(first)[0]["history"] is None
    history = report_of(second)[0]["history"]
    assert (history["nights"], history["against"], history["movers"][0]) == (
        ["night-1", "night-2"],
        [0, 1],
        1,
    )
    assert history["mean"] == pytest.approx([1, 2 ** (1 / 3)])


def test_thinned_samples_keep_their_ends_and_quartiles(tmp_path, monkeypatch):
    monkeypatch.setattr(payload, "_MOST_SAMPLES", 10)
    times = np.random.default_rng(0).permutation(np.arange(100.0, 301.0)).tolist()
    packed = report_of(write_run(tmp_path / "run", [row("a", 200, samples_us=times)]))[2]["samples"]
    kept = 200 * 2 ** (np.frombuffer(packed, "<i2") / payload.STEPS_PER_DOUBLING)
    assert kept[::4] == pytest.approx([100, 150, 200, 250, 300], rel=3e-4)


def test_the_command_writes_a_page_or_names_the_mistake(tmp_path):
    write_run(tmp_path / "results" / "cut", [row("a", 10)], finished=False, planned=4)
    command_line.farm("report", "cut", "-o", "out/page.html", cwd=tmp_path)
    assert "1 of 4 jobs done" in (tmp_path / "out/page.html").read_text()
    assert "is not a report" in command_line.farm("report", "cut", "-o", "out", cwd=tmp_path, expect=2).stderr
