"""The terminal and the report give the same figures for one run."""

import html
import re

import pytest

from farm.cli.summary import print_summary
from farm.cli.tuning_report import print_tuning_report
from farm.core.candidate import Candidate
from farm.core.seeds import kernel_seed
from farm.report.page import page
from farm.store.runs.reading import find_run
from tests.synthetic_runs import row, tuning_rows, write_run


@pytest.fixture
def both_texts(tmp_path, capsys):
    """Returns a function that stores rows, and returns the terminal's text and the page's with one spelling."""

    def show(rows, **options):
        run = find_run(write_run(tmp_path, rows, **options))
        (print_tuning_report if run.is_tuning else print_summary)(run)
        markup = re.sub(r"(?s)<(script|style)\b.*?</\1>|<[^>]*>", " ", page(run, None, 0.05).decode())
        report = html.unescape(markup).replace("µ", "u").replace("\N{MULTIPLICATION SIGN}", "x")
        return " ".join(capsys.readouterr().out.split()), " ".join(report.split())

    return show


def test_a_third_backend_that_declines_a_case_changes_no_speed_up(both_texts):
    times = {"eager": (100, 800), "inductor": (50, 100), "iree": (100, None)}
    rows = [
        row(case, time_us, backend=backend, status="ok" if time_us else "unsupported", message="")
        for backend, pair in times.items()
        for case, time_us in zip("ab", pair, strict=True)
    ]
    terminal, report = both_texts(rows, settings={"backend": tuple(times)})
    assert "inductor 2/2 150 us 6.00x 4.00x" in terminal and "iree 1/2 100 us 1.00x 1.00x" in terminal
    assert "inductor 6.00x 4.00x 2 cases 2 of 2 cases 150 us" in report and "iree 1.00x 1.00x" in report
    assert "Consider inductor : it takes 150 us where eager takes 900 us" in report


def test_each_solution_has_its_own_speed_up(both_texts):
    times = {"reference": 100, "quick": 25, "slow": 80}
    rows = [row("a", time_us, implementation=name) for name, time_us in times.items()]
    rows.append(row("a", implementation="wrong", status="mismatch", message="planted"))
    terminal, report = both_texts(rows, settings={"solutions": ("answers",)})
    assert "quick 1/1 25.0 us 4.00x 4.00x" in terminal and "slow 1/1 80.0 us 1.25x 1.25x" in terminal
    assert "quick 4.00x 4.00x" in report and "slow 1.25x 1.25x" in report
    assert "wrong 0/1 - - -" in terminal and "wrong no case to compare" in report


def test_winners_of_different_backends_make_one_pass(both_texts):
    terminal, report = both_texts([row("a", 100, count=3), row("b", 50, backend="iree")])
    assert "Total: 350 us for 2 timed cases" in terminal
    assert "takes 350 us , the sum of count x median over 2 cases" in report


def test_failures_that_differ_only_in_numbers_have_one_cause(both_texts):
    rows = [
        row(f"m{size}", status="mismatch", message=f"error {size}.5", bytes=size, line=size, repeat=repeat)
        for size in range(9, 0, -1)
        for repeat in range(2)
    ]
    terminal, report = both_texts(rows)
    assert re.findall(r"mismatch: error (\d)", terminal) == ["1", "2", "3"]
    assert "and 6 more with this cause" in terminal and "mismatch error 1.5 9 cases" in report


def test_tuning_saves_the_same_time(both_texts):
    rows = tuning_rows("won", default_us=100, searched_us=20, confirmed_us=50, count=3)
    rows += tuning_rows("lucky", default_us=100, searched_us=50, confirmed_us=100)
    terminal, report = both_texts(rows, plan="tune")
    low, high = re.search(r"400 us -> 250 us, 1.60x \((\S+)x to (\S+)x\)", terminal).groups()
    assert f"from 400 us to 250 us , which is {low} to {high} times as fast" in report


def test_a_default_that_failed_is_reproduced_with_the_same_inputs(both_texts):
    baseline = {"stage": "baseline", "race": 0, "role": "default"}
    rows = [
        row("wrong", status="mismatch", message="planted", seed=2**62 + 1, **baseline),
        row("declined", status="unsupported", message="no kernel", **baseline),
    ]
    terminal, report = both_texts(rows, plan="tune")
    command = re.search(r"echo wrong .*? --seed (\d+)", terminal)
    assert command[0] in report and "unsupported, 1 default: no kernel" in terminal
    assert int(command[1]) == kernel_seed(2**62 + 1, rows[0]["key"], Candidate.in_row(rows[0]))
