"""Every form of a comparison says when a case's kernels changed."""

import csv
import io
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import farm
from farm.analysis.kernel_names import list_kernels
from farm.cli.compare import print_comparison
from farm.cli.options import Format
from tests.command_line import farm as command_line
from tests.simulated_nights import Machine, gemms
from tests.synthetic_runs import row, write_run

TEMPLATE = (
    "void at::native::(anonymous namespace)::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<"
    "float, float, float, at::native::{}Functor<float> >, std::array<char*, 3ul> >(int, std::array<char*, 3ul>)"
)
ADD, MUL = TEMPLATE.format("Add"), TEMPLATE.format("Mul")
HOSTILE = "=1|`x`<img src=x>&\x1b[2J\n@all"


def changes_in(comparison):
    changed = (case for case in comparison.cases if case.kernels_changed)
    return {case.line - 1: (case.kernels_removed, case.kernels_added) for case in changed}


def test_long_names_are_short_and_stay_distinct():
    assert list_kernels([ADD, "copy", "copy"]) == "vectorized_elementwise_kernel..., 2 x copy"
    assert "AddFunctor" in (text := list_kernels([ADD], beside=[MUL])) and len(text) < 80
    small, large = (f"Cijk_{'Ailk_' * 30}MT{tile}{'_SN' * 50}" for tile in (64, 128))
    assert "MT128" in (text := list_kernels([large], beside=[small])) and len(text) < 110
    assert list_kernels("abcde") == "a, b, c and 2 more"


@pytest.mark.parametrize(
    ("base", "new", "expected"),
    [
        ([[ADD, "copy"]], [[MUL, "copy"]], ((ADD,), (MUL,))),
        ([["copy"]], [["copy", "copy"]], ((), ("copy",))),
        ([["copy"]], [[]], (("copy",), ())),
        ([["a", "b"]], [["b", "a"]], ((), ())),
        ([None], [["a"]], (None, None)),
        ([["a"]], [None], (None, None)),
        ([None, ["a"]], [["b"], ["a"], ["a"]], ((), ())),
    ],
)
def test_compare_gives_the_launches_that_only_one_side_makes(tmp_path, base, new, expected):
    runs = [
        write_run(
            tmp_path / name, [row("case", 10.0, kernels=names, repeat=at) for at, names in enumerate(lists)]
        )
        for name, lists in (("base", base), ("new", new))
    ]
    comparison = farm.compare(*runs)
    assert [(case.kernels_removed, case.kernels_added) for case in comparison.cases] == [expected]
    assert not comparison.has_failures and comparison.cases[0].kernels_changed == any(expected)


def test_a_night_names_other_kernels_once_if_harmless_and_while_the_case_is_red(machine):
    machine.columns = {case: {"kernels": ["old"]} for case in range(3)}
    assert changes_in(machine.night().comparison) == {}
    machine.columns = {}
    assert changes_in(machine.night().comparison) == {}
    machine.columns, machine.factors = {case: {"kernels": ["new"]} for case in range(2)}, {1: 2}
    change = ("old",), ("new",)
    assert changes_in(machine.night().comparison) == {0: change, 1: change}
    assert changes_in(machine.night().comparison) == {1: change}
    farm.accept(results=machine.results)
    assert changes_in(machine.night().comparison) == {}


@pytest.mark.parametrize("command", ["night", "paired night", "ab"])
def test_every_output_names_the_kernels_as_text(tmp_path, capsys, monkeypatch, command):
    machine = Machine(tmp_path, gemms(2), noise=0.001)
    machine.columns = machine.base_columns = {0: {"kernels": [ADD]}, 1: {"kernels": ["fast"]}}
    machine.night()
    machine.columns, machine.factors = {0: {"kernels": [MUL]}, 1: {"kernels": [HOSTILE]}}, {1: 2}
    if command == "ab":
        monkeypatch.setattr("farm.engine.pool_set.on_ray", machine.cluster().connect)
        result = farm.ab(machine.file, results=machine.results)
    else:
        result = machine.night(outputs=True, **{"base": ["env.OLD=1"]} if "paired" in command else {})
    assert result.comparison.counts == {"regressed": 1, "same": 1}
    assert changes_in(result.comparison) == {0: ((ADD,), (MUL,)), 1: (("fast",), (HOSTILE,))}
    assert farm.compare(result.run).cases == result.comparison.cases

    print_comparison(result.comparison, Format.TABLE)
    terminal, folder = capsys.readouterr().out, Path(result.run.location)
    summary, report = ((folder / name).read_text() for name in ("summary.md", "report.html"))
    junit = ElementTree.parse(folder / "junit.xml")
    for text in (terminal, summary, report, junit.findtext(".//system-out")):
        assert "AddFunctor" in text and "MulFunctor" in text and ADD not in text
    assert "kernels changed in 2 cases" in terminal and "\x1b[2J" not in terminal
    assert "| `fast` | `` =1\\|`x`<img src=x>& [2J @all `` |" in summary
    assert "removed fast; added =1|`x`<img src=x>&" in junit.find(".//failure").get("message")
    assert "&lt;img src=x&gt;" in report and "<img src=x>" not in report
    print_comparison(result.comparison, Format.CSV)
    assert json.loads(next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["kernels_added"]) == [
        HOSTILE
    ]


def test_show_and_load_give_the_kernels(tmp_path):
    rows = [
        row("one", 1.0, kernels=[HOSTILE, ADD]),
        row("two", 2.0, backend="iree"),
        row("one", 2.0, backend="iree"),
    ]
    run = write_run(tmp_path / "run", rows)
    table, lines, sheet = (
        command_line("show", run, "--format", form, cwd=tmp_path).stdout for form in ("table", "json", "csv")
    )
    assert (
        table.count("kernels: ") == 1 and "vectorized_elementwise_kernel..." in table and "\x1b" not in table
    )
    assert [json.loads(line)["kernels"] for line in lines.splitlines()] == [[HOSTILE, ADD], None, None]
    cells = [record["kernels"] for record in csv.DictReader(io.StringIO(sheet))]
    assert cells == [json.dumps([HOSTILE, ADD]), "", ""]
    assert list(farm.load(run).kernels[0]) == [HOSTILE, ADD]
