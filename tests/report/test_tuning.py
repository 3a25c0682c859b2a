"""The page of a tuning run, in headless Chromium."""

import json

import pytest

from farm.cli.tuning_report import print_tuning_report
from farm.store.runs.reading import find_run
from tests.browser import wait_for_charts
from tests.report.test_sweeps import table_rows
from tests.synthetic_runs import row, write_run

pytestmark = pytest.mark.slow


def search(op, default_us, trials, confirmed=None):
    """The machine is 7 times as slow during the search as before and after it. A trial is a time or a status."""

    def entrant(stage, race, role, end, block=None):
        outcome = {"status": end, "message": "planted"} if isinstance(end, str) else {"time_us": end}
        config = json.dumps({"block": block} if block else {})
        return row(op, op=op, stage=stage, race=race, role=role, config=config, **outcome)

    rows = [entrant("baseline", 0, "default", default_us)]
    if trials:
        rows.append(entrant("search", 1, "default", 7 * default_us))
    for block, end in enumerate(trials, 1):
        rows.append(entrant("search", 1, "candidate", end if isinstance(end, str) else 7 * end, block))
    if confirmed:
        rows += [entrant("confirm", 2, role, default_us) for role in ("default", "control")]
        rows.append(entrant("confirm", 2, "candidate", confirmed[1], confirmed[0]))
    return rows


def traces(chart):
    return chart.evaluate("(node) => Object.fromEntries(node.data.map(({name, x, y}) => [name, [x, y]]))")


def terminal_text(run, capsys):
    print_tuning_report(find_run(run))
    return " ".join(capsys.readouterr().out.split())


def test_winners_and_how_the_best_time_fell(opened, tmp_path):
    rows = search("won", 100, [120, 80, "mismatch", 40, 900], confirmed=(4, 50)) + search("kept", 10, [10.2])
    with opened(write_run(tmp_path, rows, plan="tune"), viewport={"width": 420, "height": 800}) as page:
        assert table_rows(page, ".tuned") == [
            "won f32 win 2.00x 2.00 to 2.00 100 us eager/torch 50.0 us eager/torch block=4 50.0 us 5 1 failed",
            "kept f32 tie 0.98x 10.0 us eager/torch 10.2 us eager/torch block=1 1",
        ]
        assert traces(page.locator(".search .chart")) == {
            "trial": [[1, 2, 4], [120, 80, 40]],
            "off the scale": [[5], [0.97]],
            "best so far": [[0, 2, 4, 5], [100, 80, 40, 40]],
            "default": [[0, 5], [100, 100]],
            "best, measured again": [[0, 5], [50, 50]],
            "failed": [[3], [0.03]],
        }
        tried = table_rows(page, ".search")
        assert tried[0] == "eager/torch block=4 winner 40.0 us 2.50x 4" and "planted mismatch" in tried[-1]
        page.select_option(".searches", label="kept f32")
        wait_for_charts(page)
        assert traces(page.locator(".search .chart"))["trial"] == [[1], [10.2]]
        assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_a_tuned_sweep_draws_the_default_and_the_best_other_by_size(opened, tmp_path):
    rows = []
    for size, confirmed_us in ((64, 80), (4, 10), (16, 20)):
        case = row(f"norm --rows {size}", bytes=size)
        named = {name: case[name] for name in ("key", "command", "bytes")}
        rows += [one | named for one in search("norm", 5 * size, [1], confirmed=(1, confirmed_us))]
    with opened(write_run(tmp_path, rows, plan="tune")) as page:
        assert traces(page.locator("[data-chart=sweepTime]")) == {
            "the default": [[4, 16, 64], [20, 80, 320]],
            "the best other": [[4, 16, 64], [10, 20, 80]],
        }
        assert traces(page.locator("[data-chart=sweepSpeedUp]"))["the best other"][1] == [2, 4, 4]


def test_without_a_winner_every_time_is_on_one_scale(opened, tmp_path, capsys):
    run = write_run(
        tmp_path, search("lost", 1000, [1400, 3000]) + search("broken", 5, ["error"]), plan="tune"
    )
    with opened(run, charts=False) as page:
        assert table_rows(page, ".tuned") == [
            "lost f32 slower 0.71x 1.00 ms eager/torch 1.40 ms eager/torch block=1 2",
            "broken f32 no rival - 5.00 us eager/torch - 1 1 failed",
        ]
        advice = page.inner_text("#next")
        assert "Nothing beat the default, eager/torch" in advice and "eager/torch block=1, at 0.71" in advice
        page.click(".tuned .case")
        page.wait_for_selector("#detail .trials")
        assert page.locator("#detail .tile b").first.inner_text() == "1.00 ms"
        assert table_rows(page, "#detail .trials")[:2] == [
            "eager/torch default 1.00 ms 1.00x \N{EN DASH}",
            "eager/torch block=1 1.40 ms 0.71x 1",
        ]
    assert "slower 0.71x 1.00 ms 1.40 ms 1 lost f32" in terminal_text(run, capsys)


@pytest.mark.parametrize("cut_short", [0, 1])
def test_without_candidates_it_says_how_to_add_some_unless_time_ran_out(opened, tmp_path, capsys, cut_short):
    run = write_run(tmp_path, search("alone", 10, []), plan="tune", cut_short=cut_short)
    with opened(run, charts=False) as page:
        advice = page.inner_text("#next")
    assert "Nothing beat" not in advice and ("No candidate was tried" in advice) == bool(cut_short)
    for text in (advice, terminal_text(run, capsys)):
        assert ("There was nothing to tune" in text and "--backend inductor" in text) != bool(cut_short)
