"""The page's search finds what the page shows and what the user typed, and a link opens the kernel that it names."""

import random

import pytest
from playwright.sync_api import expect

from farm.core.command_line import reproducer
from farm.store.runs.reading import find_run
from registry import parse_command
from tests.report.reading import listed, open_case
from tests.synthetic_runs import row, write_run

pytestmark = pytest.mark.slow

CONV = "-c 8 -H 9 -W 9 -k 4 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -m conv -g 1"
TYPED = [
    "gemm -m 8 -n 16 -k 32 -B 1",
    "gemm -m 8 -n 16 -k 32",
    "gemm -m 16 -n 8 -k 32 -B .50 -u 1",
    "gemmfp16 --a_h 8 --b_w=16 -k32 --beta 0.0",
    f"conv -n 2 {CONV} -F 1 -t 1 -S 3",
    f"conv -n 20 {CONV} -F 0 -V 0",
    f"convbfp16 --batchsize 2 {CONV} -F 1",
    "swiglu --tokens 3 --hidden 8 --backward",
    """aten::relu '[[3,5]]' "['float']" '[[5,1]]' "['']" """,
]
"""These lines differ from the commands that a run stores for them."""


def rows_of(line):
    return [
        row(case.command(), 10, **{name: getattr(case, name) for name in ("key", "op", "direction", "dtype")})
        for case in parse_command(line)
    ]


def found(page, query):
    """Returns the results' keys and implementations, and the notice above the table."""
    page.fill("#search", query)
    results = page.locator("#case-table .case").evaluate_all(
        """(links) => links.map((link) => columns.address.indexOf(link.hash.slice("#case-".length)))
            .map((result) => [columns.key[result], columns.implementation[result]])"""
    )
    return set(map(tuple, results)), page.text_content("#search-notice")


def test_an_input_line_finds_its_own_cases_in_any_spelling_and_order(opened, tmp_path):
    rows = {line: rows_of(line) for line in TYPED}
    with opened(write_run(tmp_path, [case for own in rows.values() for case in own]), charts=False) as page:
        for line, own in rows.items():
            name, *flags = line.replace(" -", "\n-").split("\n")
            shuffled = " ".join([name, *random.Random(0).sample(flags, len(flags))])
            logged = f"  12 MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver {line}  # hot"
            for query in (line, shuffled, logged):
                assert found(page, query) == ({(case["key"], "torch") for case in own}, ""), query
        closest, notice = found(page, f"conv -n 2 {CONV} -F 1 --in_layout NCHW")
        assert closest == {(rows[TYPED[4]][0]["key"], "torch")} and "lack --in_layout NCHW" in notice
        assert len(found(page, "f16")[0]) == 1 and len(found(page, "--backward swiglu")[0]) == 1


def test_a_label_a_sweep_and_a_reproducer_find_just_their_results(opened, tmp_path):
    rows = [
        row(f"norm --rows {size} --hidden {hidden}", 10 * size, op="norm", implementation=name, line=size)
        for size in (1, 16, 128)
        for hidden in (512, 5120)
        for name in ("fast", "faster")
    ]
    rows[0] = row(
        rows[0]["command"], op="norm", implementation="fast", status="out_of_memory", message="wanted -3.5 GB"
    )
    run = write_run(tmp_path, rows)
    with opened(run, charts=False) as page:
        queries = {
            "rows=1 hidden=512": [0, 1],
            "hidden=512 rows=1": [0, 1],
            "norm f32 rows=16 hidden=5120": [6, 7],
            "norm --hidden=5120 --rows {1,128}": [2, 3, 10, 11],
            "--rows {8..24..8} --hidden 512.0": [4, 5],
            "list.txt:1 5120": [2, 3],
            "failed": [0],
            "out of memory": [0],
            "wanted -3.5 GB": [0],
            "160 us eager/faster": [5, 7],
            rows[4]["key"][:8]: [4, 5],
            "--rows 2": [],
            "constructor --x ( [ \\": [],
            **{reproducer(rows[at], find_run(run).manifest): [at] for at in (0, 4)},
        }
        for query, numbers in queries.items():
            assert found(page, query)[0] == {
                (rows[at]["key"], rows[at]["implementation"]) for at in numbers
            }, query
        page.fill("#search", "")
        for label in set(listed(page)):
            page.fill("#search", label)
            assert listed(page) == [label] * 2


def test_a_link_opens_the_same_kernel_in_another_runs_page_or_says_why_not(opened, tmp_path):
    def run(name, *implementations):
        return write_run(
            tmp_path / name, [row("gemm -m 1", 10, implementation=own) for own in implementations]
        )

    links = {}
    for name in ("mine", "gone"):
        with opened(run(name, name), charts=False) as page:
            open_case(page, "gemm f32 1x256 @ 256x256")
            links[name] = page.evaluate("location.hash")
    with opened(run("other", "first", "mine"), charts=False) as page:
        dialog = page.locator("#detail")
        for link, text in {
            links["mine"]: "eager/mine on Test CPU ok",
            links["gone"]: "not with the kernel and device that the link names",
            links["mine"].rpartition("-")[0]: "several results",
            "#case-0123<img src=x>": "This run does not have that case",
        }.items():
            page.evaluate("(link) => (location.hash = link)", link)
            expect(dialog.locator("h2" if link == links["mine"] else "article")).to_contain_text(text)
