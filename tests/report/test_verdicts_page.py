"""What the page, the Markdown and the JUnit file say of verdicts."""

from pathlib import Path
from statistics import geometric_mean
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import farm
from tests.report.reading import cells, findings, listed, open_case, plotted
from tests.simulated_nights import CONTROL_US, Machine, gemms, verdicts
from tests.synthetic_runs import KIND, row, tuning_rows, write_run

pytestmark = pytest.mark.slow


def label(case):
    return f"gemm f32 {case + 1}x8 @ 8x8"


def scattered(factor):
    """Returns the factors of a case whose processes disagree too much for a verdict."""
    return lambda repeat: factor * (0.25, 4, 1)[repeat % 3]


@pytest.fixture(scope="module")
def red_night(tmp_path_factory):
    """Case 0 has been slow for a night, 1 is slow tonight, 2 crashes, 3 is a known failure, and 4 is undecided."""
    machine = Machine(tmp_path_factory.mktemp("red"), gemms(9), noise=0.002)
    machine.night()
    machine.factors = {0: 1.5}
    machine.night()
    machine.factors |= {1: 2, 2: "crash", 3: "error", 4: 3.5, 5: 0.5}
    machine.columns = {4: {"control_us": 3.5 * CONTROL_US}}
    machine.lines.pop()
    return machine.night(outputs=True, known_failures=machine.lines[3], max_undecided=0.1)


def test_a_red_night_shows_each_verdict_with_its_age_and_reason(opened, red_night):
    with opened(red_night.run) as page:
        assert findings(page)[:4] == [
            "Fix 2 failures",
            "Look into 2 regressions",
            "Account for 1 missing case",
            "Measure again:",
        ]
        expect(page.locator(".findings li").nth(1)).to_contain_text("1 new tonight, 1 failing since night-2.")
        expect(page.locator(".findings li").nth(3)).to_contain_text(label(4))
        changes = {
            case.partition(" @")[0]: (verdict, case, interval)
            for verdict, case, _, interval, _ in cells(page, "#verdicts")
        }
        assert "since night-2" in changes["gemm f32 1x8"][1] and "new tonight" in changes["gemm f32 2x8"][1]
        verdict, reason, interval = changes["gemm f32 5x8"]
        assert verdict == "undecided" and "processes" in reason and " to +" in interval

        worst_first = [
            "broken crash",
            "broken error known",
            "regressed",
            "regressed",
            "undecided",
            "improved",
            "same",
            "same",
        ]
        page.click("#case-table th:has-text('Verdict') button")
        assert [line[0] for line in cells(page, "#case-table")] == worst_first
        page.click("#case-table th:has-text('Verdict') button")
        assert [line[0] for line in cells(page, "#case-table")] == worst_first[::-1]
        dialog = open_case(page, label(1))
        assert dialog.locator("h2 .badge").all_inner_texts() == ["regressed"]
        assert page.locator(".badge.ok").count() == 0

        page.evaluate("location.hash = `#case-${report.changes.missing[0][0]}`")
        expect(dialog).to_contain_text("It is missing: the base had it, as MIOpenDriver gemm -m 9")
        page.keyboard.press("Escape")
        for words, cases in {
            "new tonight": [1, 2],
            "failed": [2, 3],
            "ok": [],
            "regressed night-2": [0],
        }.items():
            page.fill("#search", words)
            assert sorted(listed(page)) == list(map(label, cases))
        page.fill("#search", "gemm -m 9")
        expect(page.locator("#search-notice")).to_contain_text("A line without a result matches")


def test_the_files_for_ci_give_the_same_ages_and_reasons(red_night):
    folder = Path(red_night.run.location)
    text = (folder / "summary.md").read_text()
    assert "1 known failure" in text.splitlines()[0] and "`new tonight`" in text and "`since night-2`" in text
    unfolded = text.partition("<details>")[0]
    assert "| undecided |" in unfolded and "To settle the undecided cases" in unfolded
    tests = ElementTree.parse(folder / "junit.xml").iterfind(".//testcase")
    outcomes = {test.get("name"): [(part.tag, part.get("message")) for part in test] for test in tests}
    ((tag, message),) = outcomes["gemm -m 2 -n 8 -k 8"]
    assert tag == "failure" and message.endswith("new tonight")
    ((tag, message),) = outcomes["gemm -m 5 -n 8 -k 8"]
    assert tag == "skipped" and message.startswith("undecided") and "processes" in message


def test_a_green_night_says_so_and_still_names_an_accepted_failure(opened, tmp_path):
    machine = Machine(tmp_path, gemms(3), noise=0.002)
    machine.factors = {2: "crash"}
    farm.accept(machine.night().run.location)
    night = machine.night(outputs=True, output=tmp_path / "ci")
    summary = (tmp_path / "ci/summary.md").read_text()
    assert summary.startswith("### farm nightly passed: 3 same; 1 known failure") and "still crash" in summary
    with opened(night.run, charts=False) as page:
        assert page.inner_text("header .tile.good b >> nth=0") == "Green"
        assert page.locator("header .tile.bad, .findings .bad").count() == 0
        assert findings(page)[:2] == ["No case regressed", "Fix 1 failure"]
        assert [line[0] for line in cells(page, "#case-table")] == ["crash known", "same", "same"]


def test_a_night_that_decides_nothing_lists_its_cases_and_keeps_their_intervals_in_the_chart(
    opened, tmp_path
):
    machine = Machine(tmp_path, gemms(3), noise=0.002)
    machine.night()
    machine.slowness, machine.factors = 3.5, {0: scattered(1)}
    night = machine.night(confirmations=3)
    assert night.comparison.counts == {"undecided": 3}
    with opened(night.run) as page:
        assert findings(page)[0] == "Measure again:" and page.locator(
            "header .tile.good"
        ).all_inner_texts() == ["0\nfailed"]
        assert [
            (line[0], "the machine ran 3.50x slower" in line[1]) for line in cells(page, "#verdicts")
        ] == [("undecided", True)] * 3
        chart = page.locator("#changes .chart")
        points, bars, (bottom, top) = chart.evaluate(
            "(node) => [node.data[0].y, node.data[0].error_y, node.layout.yaxis.range]"
        )
        assert bars["visible"] and chart.locator(".errorbar").count() == 3
        for ratio, below, above in zip(points, bars["arrayminus"], bars["array"], strict=True):
            assert 10**bottom < ratio - below < ratio < ratio + above < 10**top
        assert plotted(chart, "the interval goes lower")
        accept = page.locator("#changes .shell:has(.copy) code", has_text="farm accept")
        assert accept.inner_text() == f"farm accept {night.run.location} --all"


def test_a_time_follows_from_the_processes_that_are_not_marked_as_left_out(opened, tmp_path):
    medians = [150, 160, 170, 180, 260, 400, 410, 420, 430]
    new = [
        row("gemm -m 1", time, repeat=at, control_us=CONTROL_US * (2 if time >= 400 else 1))
        for at, time in enumerate(medians)
    ]
    base = [row("gemm -m 1", 100 + at, repeat=at, control_us=CONTROL_US) for at in range(3)]
    with opened(
        write_run(tmp_path / "new", new), base=write_run(tmp_path / "base", base), charts=False
    ) as page:
        time = f"{geometric_mean([160, 170, 180]):.0f} µs"
        assert time in cells(page, "#case-table")[0] and "Median" not in page.inner_text("#case-table thead")
        dialog = open_case(page, "gemm f32 1x256 @ 256x256")
        expect(dialog).to_contain_text(
            f"{time} is the geometric mean of the medians of 3 of the 9 new processes"
        )
        dialog.locator("[data-drawn]").wait_for()
        names = dialog.locator(".chart").evaluate("(node) => node.data.map((box) => box.name)")
        assert [name.partition("left out: ")[2].strip() for name in names] == [
            *([""] * 3),
            *("lowest", "", "", "", "highest"),
            *(["slow machine"] * 4),
        ]


def test_the_dialog_of_a_pair_draws_both_sides(opened, tmp_path, monkeypatch):
    machine = Machine(tmp_path, gemms(2), noise=0.002)
    machine.factors = {1: 1.5}
    machine.base_columns = {case: {"samples_us": [990.0, 1000.0, 1010.0]} for case in range(2)}
    compared = machine.ab(monkeypatch, new="env.FAST=0")
    assert verdicts(compared) == {1: "regressed"}
    with opened(compared.run, charts=False) as page:
        assert [line[0] for line in cells(page, "#case-table")] == ["regressed", "same"]
        assert "tonight" not in page.inner_text("main")
        dialog = open_case(page, label(1))
        dialog.locator("[data-drawn]").wait_for()
        boxes = dialog.locator(".chart").evaluate(
            "(node) => node.data.map((box) => [box.name.split(' ')[0], box.x[box.x.length >> 1]])"
        )
        for side, time_ms in {"base": 1, "new": 1.5}.items():
            assert [median for name, median in boxes if name == side] == pytest.approx(
                [time_ms] * 4, rel=0.01
            )


def test_each_device_has_its_own_verdict_and_history(opened, tmp_path):
    machine = Machine(tmp_path, gemms(2), noise=0.002)
    machine.kinds = [KIND, "Other CPU"]
    machine.night(each_kind=True)
    machine.factors = {(0, "Other CPU"): 2}
    with opened(machine.night(each_kind=True).run) as page:
        assert "New tonight." in page.inner_text(".findings li") and "Other CPU" in page.inner_text(
            ".findings .tag"
        )
        assert page.locator("#history-legend .case").first.inner_text() == f"{label(0)} · on Other CPU"
        assert "--each-kind" in page.inner_text("#about") and "True" not in page.inner_text("#about")
        dialog = open_case(page, label(0))
        expect(dialog.locator("h2")).to_contain_text("eager/torch on Other CPU regressed")
        others = {name: verdict for name, _, verdict in cells(dialog, ".card:has(th:text-is('Kernel'))")}
        assert others == {f"eager/torch on {KIND}": "same", "eager/torch on Other CPU": "regressed"}


def test_cases_stay_apart_on_a_narrow_page(opened, tmp_path):
    width = 420
    lines = [f"swiglu --tokens 1024 --hidden {hidden} --backward" for hidden in (14336, 14337, 14338)]
    machine = Machine(tmp_path, lines, noise=0.002)
    machine.night()
    machine.factors = {0: 1.5, 1: 2}
    with opened(machine.night().run, viewport={"width": width, "height": 800}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        links = page.locator("#next .case, #verdicts .case, #history-legend .case, #case-table .case")
        ends = links.evaluate_all("(links) => links.map((link) => link.getBoundingClientRect().right)")
        assert len(ends) >= 9 and max(ends) <= width
        assert page.locator("td").evaluate_all(
            "(cells) => cells.every((cell) => cell.scrollWidth <= cell.clientWidth + 1)"
        )
        assert page.locator("#history .chart .nsewdrag").bounding_box()["width"] > 0.6 * width
        style = links.first.evaluate(
            "(link) => [getComputedStyle(link).textDecorationLine, getComputedStyle(link).color]"
        )
        assert style[0] == "underline" and style[1] != page.evaluate("getComputedStyle(document.body).color")


def test_a_models_measured_gain_leads_its_page(opened, tmp_path):
    rows = tuning_rows("gemm -m 1", default_us=100, searched_us=20, confirmed_us=50)
    times = {"speedup": 1.25, "low": 1.2, "high": 1.3, "default_us": 125.0, "tuned_us": 100.0}
    model = [{"name": "net", "kind": KIND, "pairs": 8, "winners": 1} | times]
    with opened(write_run(tmp_path, rows, plan="tune", model=model), charts=False) as page:
        header = page.inner_text("header")
        assert "1.25\N{MULTIPLICATION SIGN}" in header and "saved by tuning" not in header
        expect(page.locator("#next")).to_contain_text("as estimated from the cases. net, as measured")
        assert page.locator("#roofline td", has_text="block=32").count() == 1


def test_the_page_gives_the_terminals_warnings(opened, tmp_path):
    rows = [
        row("gemm -m 1", 10, spread=0.5),
        row("gemm -m 2", 10, steady=False),
        row("gemm -m 3", 10, other_processes=1),
        row("gemm -m 4", 10, implausible=True, message="faster than the <b>memory</b> allows"),
        row("gemm -m 5", 10),
    ]
    with opened(write_run(tmp_path, rows, finished=False, planned=9), charts=False) as page:
        expect(page.locator("#next")).to_contain_text("faster than the <b>memory</b> allows")
        assert page.inner_text("#next .shell:has(.copy) code").startswith("--resume --name")
        for link, count in {"2 unsteady rows": 2, "Another process was using the GPU": 1}.items():
            page.get_by_role("link", name=link).click()
            assert len(listed(page)) == count
