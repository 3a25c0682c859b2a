"""The page in headless Chromium. Any request, console message or exception fails a test."""

import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from tests.browser import wait_for_charts
from tests.command_line import farm_argv, process_options
from tests.report.reading import listed, plotted
from tests.simulated_nights import Machine, gemms
from tests.synthetic_runs import row, tuning_rows, write_run

pytestmark = pytest.mark.slow

HOSTILE = "</script><img src=//a.example onerror=alert(1)><a href='//a.example'>x</a> {{ 7*7 }} &amp; $(id)"


def test_the_table_searches_filters_sorts_and_pages(opened, tmp_path):
    rows = [row(f"gemm -m {m} -n 16", 10 * m, dtype="float16" if m % 2 else "float32") for m in range(1, 41)]
    rows.append(
        row("gemm -m 99", status="mismatch", message="wrong values", max_error=float("inf"), max_limit=1)
    )
    with opened(write_run(tmp_path / "run", rows)) as page:
        assert listed(page)[:2] == ["gemm f32 99x256 @ 256x256", "gemm f32 40x256 @ 256x16"]
        page.click("#next-page")
        expect(page.locator("#matches")).to_have_text("26 to 41 of 41")
        for _ in range(2):
            page.click("#case-table th:has-text('Median') button")
        assert listed(page)[0] == "gemm f16 1x256 @ 256x16"
        page.select_option("select[name=dtype]", "float16")
        expect(page.locator("#matches")).to_have_text("1 to 20 of 20")
        page.fill("#search", "-m 3")
        assert listed(page) == ["gemm f16 3x256 @ 256x16"]
        page.click("#case-table .case")
        expect(page.locator("#detail")).to_contain_text("21 samples")
        wait_for_charts(page)
        drawn = page.locator("#detail .chart").evaluate("(node) => node.data[0].x")
        assert drawn == pytest.approx(rows[2]["samples_us"], rel=3e-4)
        expect(page.locator("#detail")).to_contain_text("2.0e-6")


def test_a_night_leads_with_what_to_do_and_has_every_section(opened, tmp_path):
    machine, backends = Machine(tmp_path, gemms(5), noise=0.002), ["eager", "inductor"]
    machine.factors = {(case, "inductor"): 0.5 for case in range(5)}
    machine.night(backend=backends)
    machine.factors |= {(0, "eager"): 1.5, (1, "eager"): "crash"}
    machine.lines.pop()
    with opened(
        machine.night(backend=backends).run, viewport={"width": 420, "height": 800}, color_scheme="dark"
    ) as page:
        assert page.locator(".findings li > a > b").all_inner_texts()[:4] == [
            "Fix 1 failure",
            "Look into 1 regression",
            "Account for 2 missing cases",
            "Consider inductor",
        ]
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert plotted(page.locator("#changes .chart"), "regressed") == pytest.approx([1.5], rel=0.02)
        assert plotted(page.locator("#backends .chart"), "inductor") == pytest.approx([3, 2, 2], rel=0.02)
        expect(
            page.locator("#history [data-drawn], #roofline [data-drawn], #time [data-drawn]")
        ).to_have_count(3)
        page.click("#changes [data-value=regressed]")
        assert listed(page) == ["gemm f32 1x8 @ 8x8"]
        page.click("#case-table .case")
        history = page.locator("#detail [data-drawn]").first
        assert plotted(history, "time") == pytest.approx([1, 1.5], rel=0.02)


def test_a_tuning_run_shows_its_gains_and_its_search(opened, tmp_path):
    rows = tuning_rows("gemm", default_us=100, searched_us=20, confirmed_us=50, count=3)
    with opened(write_run(tmp_path / "run", rows, plan="tune")) as page:
        expect(page.locator("#next")).to_contain_text("to save 150 µs a pass, 50% of the time")
        page.click("#tuning .case")
        expect(page.locator("#detail")).to_contain_text("The search, of 1 candidate")


def test_commands_and_errors_stay_text(opened, tmp_path):
    names = dict.fromkeys(("op", "direction", "file", "implementation"), HOSTILE)

    def rows(time):
        return [
            row(HOSTILE, time + n, repeat=n, backend=backend, **names)
            for n in range(3)
            for backend in ("eager", HOSTILE)
        ]

    failed = row(f"{HOSTILE} 2", status="error", message=HOSTILE)
    rejected = [{"file": HOSTILE, "line": 1, "cause": HOSTILE, "text": HOSTILE}]
    inputs = [{"path": HOSTILE, "commands": 2, "rejected": 1}]
    run = write_run(tmp_path / "<img src=x>", [*rows(2000), failed], rejected=rejected, inputs=inputs)
    with opened(run, base=write_run(tmp_path / "base", rows(1000))) as page:
        assert page.inner_text("#failures .headline") == HOSTILE
        assert HOSTILE in page.locator("#time .chart").first.text_content()
        page.click("#changes .case")
        assert shlex.split(page.inner_text("#detail .shell code"))[:3] == ["echo", HOSTILE, "|"]
        wait_for_charts(page)
        assert page.evaluate("document.querySelectorAll('img, a[*|href*=example]').length") == 0


@pytest.mark.parametrize(
    ("rows", "advice"),
    [([], "This run has no results"), ([row("a", status="unsupported", message="no")], "Nothing was timed")],
)
def test_a_run_without_times(opened, tmp_path, rows, advice):
    with opened(write_run(tmp_path / "run", rows)) as page:
        expect(page.locator("#next")).to_contain_text(advice)


def test_a_link_names_its_case_by_key_and_search_finds_what_the_page_shows(opened, tmp_path):
    rows = [row(f"gemm -m {m} -n 16", 10 * m, line=m) for m in range(1, 9)]
    with opened(write_run(tmp_path / "run", rows)) as page:
        for text in ("f32 6x256", "./bin/MIOpenDriver gemm -m 6 -n 16 -t 1", f"{rows[5]['file']}:6"):
            page.fill("#search", text)
            assert listed(page) == ["gemm f32 6x256 @ 256x16"]
        assert page.get_attribute("#case-table .case", "href").startswith(f"#case-{rows[5]['key']}-")


def test_a_reproducer_that_is_copied_from_the_page_runs(opened, tmp_path):
    line = """aten::relu "[[3, 5]]" "['float']" "[[5, 1]]" "['']\""""
    with opened(
        write_run(tmp_path / "run", [row(line, 10, op="aten::relu", implementation="torch")])
    ) as page:
        page.click("#case-table .case")
        copied = page.locator("#detail .copy").first.locator("xpath=..").locator("code").inner_text()
    script = f'farm() {{ {shlex.join(farm_argv([]))} "$@"; }}; {copied}'
    done = subprocess.run(["bash", "-c", script], capture_output=True, **process_options(tmp_path, None))
    assert done.returncode == 0 and "relu f32 3x5" in done.stdout, done.stderr


def test_a_case_lists_its_kernels_as_text_and_ranks_one_timer_only(opened, tmp_path):
    rows = [row("case", 10.0, kernels=[HOSTILE, "copy"], timer="device_events", repeat=at) for at in range(2)]
    rows += [row("case", 90.0, timer="host_clock_with_launch", repeat=2)]
    rows += [row("case", 70.0, timer="host_clock_with_launch", backend="iree")]
    with opened(write_run(tmp_path, rows)) as page:
        page.locator("#case-table .case").first.wait_for()
        page.evaluate("location.hash = addressOf(0)")
        expect(page.locator("#device-kernels")).to_have_text(f"{HOSTILE}\ncopy")
        expect(page.locator("#detail")).to_contain_text("Another timer measured 1 of 3 processes")
        expect(page.locator("#detail")).to_contain_text("by host clock with launch")
