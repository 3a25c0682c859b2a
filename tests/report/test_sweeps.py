"""The page of several kernels over a sweep, in headless Chromium."""

import pytest
from typer.testing import CliRunner

from farm.cli import app
from farm.cli.summary import print_summary
from farm.store.runs.reading import find_run
from tests.browser import wait_for_charts
from tests.synthetic_runs import row, sweep_rows, write_run

pytestmark = pytest.mark.slow

TIMES = {
    "aborts": ["crash"] * 5,
    "blocks": [20, 20.4, 20, 40, 50],
    "drops_tail": [1, 2, "mismatch", 8, 16],
    "reference": [10, 20, 40, 160, 400],
}


def table_rows(page, table):
    """Returns the visible rows, spelled as the terminal spells them."""
    texts = page.locator(f"{table} tbody tr:visible").all_inner_texts()
    return [
        " ".join(text.replace("µ", "u").replace("\N{MULTIPLICATION SIGN}", "x").split()) for text in texts
    ]


def lines(page, chart, axis="y"):
    script = "(node, axis) => Object.fromEntries(node.data.map((trace) => [trace.name, trace[axis]]))"
    return page.locator(f"[data-chart={chart}]:visible").evaluate(script, axis)


def choose(page, tab):
    page.get_by_role("button", name=tab, exact=True).first.click()
    wait_for_charts(page)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = sweep_rows(TIMES) + sweep_rows({"blocks": [9, 9, 9], "reference": [3, 18, 27]}, hidden=2048)
    return write_run(tmp_path_factory.mktemp("sweep"), rows)


@pytest.fixture(scope="module")
def page(opened, run):
    with opened(run, viewport={"width": 420, "height": 800}) as page:
        yield page


def test_each_kernel_is_a_line_and_a_failure_is_a_gap_and_a_mark(page):
    choose(page, "hidden=512")
    times, sizes = lines(page, "sweepTime"), lines(page, "sweepTime", "x")
    assert times["reference"] == TIMES["reference"] and sizes["reference"] == [1, 16, 40, 128, 256]
    assert times["drops_tail"] == [1, 2, None, 8, 16] and sizes["drops_tail failed"] == [40]
    assert "aborts" not in times and sizes["aborts failed"] == sizes["reference"]
    assert lines(page, "sweepSpeedUp")["blocks"] == pytest.approx([0.5, 20 / 20.4, 2, 4, 8], rel=1e-4)
    drawn = page.locator("[data-chart=sweepTime]:visible .scatterlayer .trace")
    assert [trace.locator(".js-line").count() for trace in drawn.all()][:3] == [1, 1, 2]
    choose(page, "hidden=2048")
    assert lines(page, "sweepSpeedUp")["blocks"] == pytest.approx([1 / 3, 2, 3], rel=1e-4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 420


def test_the_page_run_and_show_give_the_same_row_for_each_size(page, run, capsys):
    choose(page, "hidden=512")
    expected = [
        ("1", "reference", "10.0 us crash 20.0 us 0.50x 1.00 us 10.0x"),
        ("16", "tie: reference, blocks", "20.0 us crash 20.4 us 0.98x 2.00 us 10.0x"),
        ("40", "blocks", "40.0 us crash 20.0 us 2.00x mismatch"),
        ("128", "blocks", "160 us crash 40.0 us 4.00x 8.00 us 20.0x"),
        ("256", "blocks", "400 us crash 50.0 us 8.00x 16.0 us 25.0x"),
    ]
    assert table_rows(page, "#sweeps") == list(map(" ".join, expected))
    print_summary(find_run(run))
    table = " ".join(f"{size} {cells} {winner}" for size, winner, cells in expected)
    for output in (capsys.readouterr().out, CliRunner().invoke(app, ["show", str(run)]).output):
        heading = "hidden=512, with speed-ups over reference rows reference aborts blocks drops_tail fastest"
        assert f"{heading} {table}" in " ".join(output.split())


def test_a_kernel_that_is_wrong_somewhere_is_not_recommended(page):
    advice = " ".join(page.inner_text("#next").split())
    assert "But reference is the fastest on 2 cases." in advice
    assert "Consider blocks" in advice and "as fast as reference, but is wrong on 1 case" in advice


def test_every_time_and_failure_names_its_kernel_and_size(page):
    assert "rows=256 hidden=512 blocks" in table_rows(page, "#time")[0]
    assert "rows=256 hidden=512 reference" in table_rows(page, "#roofline")[0]
    assert page.locator("#failures .cause").count() == 2
    assert "rows=40 hidden=512, from list.txt:1, by drops_tail" in " ".join(
        page.inner_text("#failures").split()
    )
    choose(page, "hidden=512")
    page.click("#sweeps .badge.mismatch")
    title = page.inner_text("#detail h2")
    page.keyboard.press("Escape")
    assert "rows=40 hidden=512" in title and "drops_tail" in title


def test_timers_interpreters_devices_and_a_missing_reference(opened, tmp_path):
    rows = sweep_rows({"a": [10, 20, 30, 40], "b": [5, 10, 3, 20]})
    for one in (rows[3], rows[6], rows[7]):
        one["timer"] = "device_events"
    rows += sweep_rows({"triton": [1] * 4}, timer="interpreter")
    rows += sweep_rows({"triton": [1] * 3}, timer="interpreter", kind="Other", environment="other")
    with opened(write_run(tmp_path, rows)) as page:
        assert lines(page, "sweepTime") == {"a": [10, 20, 30, None, 40], "b": [5, 10, None, 3, None, 20]}
        assert lines(page, "sweepSpeedUp")["b"] == [2, 2, None, 2]
        assert table_rows(page, "#sweeps")[1:3] == [
            "16 b 20.0 us 10.0 us 2.00x interpreted",
            "40 - 30.0 us 3.00 us other timer interpreted",
        ]
        assert "speed-up over a" in page.inner_text("#sweeps")
        choose(page, "on Other")
        assert table_rows(page, "#sweeps")[0] == "1 interpreted"
        assert page.locator("#sweeps .chart:visible").count() == 0


def test_a_large_run_is_bounded_and_says_what_it_leaves_out(opened, tmp_path):
    rows = sweep_rows({"torch": range(1, 301)}, range(1, 301), op="long")
    rows += [
        one for hidden in range(1, 41) for one in sweep_rows({"torch": range(1, 51)}, range(1, 51), hidden)
    ]
    rows += sweep_rows({"torch": [1, 2, 3]}, op="<img src=x>")
    with opened(write_run(tmp_path, rows), charts=False) as page:
        tabs = page.locator("#sweeps .tabs button").all_inner_texts()
        assert (len(tabs), tabs[-1]) == (24, "<img src=x> hidden=512")
        assert len(table_rows(page, "#sweeps")) == 100
        text = page.inner_text("#sweeps")
        assert "100 of 300 sizes" in text and "Not drawn: 900 other cases, with 18 more sweeps" in text


def test_the_backends_table_has_ratios_and_the_cheap_case_that_failed(opened, tmp_path):
    rows = [row(f"case{at}", 100 * at, op=f"op{at}") for at in range(1, 21)]
    rows += [row(f"case{at}", 25 * at, op=f"op{at}", backend="iree") for at in range(2, 21)]
    rows.append(row("case1", op="op1", backend="iree", status="mismatch", message="planted"))
    with opened(write_run(tmp_path, rows), charts=False) as page:
        listed = table_rows(page, "#backends .kernels")
        assert listed[0] == "op20 f32 iree 2.00 ms 500 us 4.00x"
        assert listed[12:] == ["op1 f32 only eager 100 us mismatch"]
