"""The user's own implementations run without a flag, and every summary names them."""

from pathlib import Path

import pytest

import farm
from farm.cli.summary import print_summary
from farm.commands import plan
from farm.commands.common import load_workload, open_run
from farm.core.settings import Settings
from farm.engine.pairs import Pair
from tests.commands.two_sides.conftest import Project
from tests.simulated_nights import Machine
from tests.synthetic_runs import row, write_run

HEADER = """
import torch
from registry import implementation, problem

@problem(inputs=lambda: torch.randn(4))
def double(x):
    return x * 2
"""
GEMM = "gemm -m 8 -n 8 -k 8 -F 1"


def of_double(*names, options=""):
    return "".join(
        f"double.implementation(name={name!r}, {options})(lambda x, **_: x + x)\n" for name in names
    )


def of_op(op, name, options=""):
    return f"implementation({op!r}, name={name!r}, {options})(lambda *_: torch.mm)\n"


@pytest.mark.parametrize(
    ("line", "source", "flags", "names"),
    [
        ("double", "", {}, [""]),
        ("double", of_double("a", "b"), {}, ["reference", "a", "b"]),
        ("double", of_double("a", "b"), {"implementation": "b"}, ["b"]),
        (
            "double",
            of_double("a") + of_double("b", "c", options="space={'k': [1, 2]}"),
            {"knob": ("k=2",)},
            ["b", "c"],
        ),
        (GEMM, of_double("a"), {}, [""]),
        (GEMM, of_op("gemm", "a"), {}, [""]),
        (GEMM, of_op("gemm", "a") + of_op("gemm", "b"), {}, ["a", "b", "torch"]),
        (GEMM, of_op("gemm", "low", "level=1"), {}, ["torch", "low"]),
        (GEMM, of_op("gemm", "extra", "drop_in=True"), {}, ["torch", "extra"]),
        (GEMM, of_op("aten::mm", "twin"), {}, ["torch", "twin"]),
    ],
)
def test_which_implementations_are_planned(tmp_path, line, source, flags, names):
    (tmp_path / "k.py").write_text(HEADER + source)
    (tmp_path / "list.txt").write_text(line)
    settings = Settings(plugin=(str(tmp_path / "k.py"),), **flags)
    with load_workload(tmp_path / "list.txt", settings) as (workload, _):
        assert [job.candidate.implementation for job in plan.measurements(workload.cases, settings)] == names


class Author(Machine):
    """On an Author's machine a plugin's text says how its kernels do, as in `# a: mismatch`."""

    def __init__(self, folder):
        super().__init__(folder, ["double"], noise=0.001)

    def plugin(self, name, source):
        (self.folder / name).write_text(HEADER + source)
        return str(self.folder / name)

    def measure(self, job, kind, name, plugin):
        text, name = Path(plugin).read_text(), name or "reference"
        stated = text.partition(f"# {name}: ")[2].split()[:1]
        status = stated[0] if stated else "ok" if name == "reference" or repr(name) in text else "unsupported"
        self.message = (
            f"double has no implementation {name} for cpu" if status == "unsupported" else "planted"
        )
        self.factors = {} if status == "ok" else {0: status}
        return self.row(job, kind) | {"implementation": name}

    def rows(self, job, kind):
        if not isinstance(job.task, Pair):
            return self.measure(job, kind, job.candidate.implementation, self.folder / "k.py")
        base, new = (
            self.measure(job, kind, side.candidate.implementation, side.code.plugins[-1].origin)
            for side in (job.task.base, job.task.new)
        )
        ratio = {"pair_ratio": 1.0, "pair_error": 0.001} if base["status"] == new["status"] == "ok" else {}
        return [base | {"stage": "base", "role": "base"}, new | ratio]


def verdicts(cases):
    return {case.implementation: case.verdict for case in cases}


@pytest.mark.parametrize(
    ("old", "new", "expected", "passes"),
    [
        (of_double("a", "b"), of_double("a", "b"), {"a": "same", "b": "same"}, True),
        (of_double("a", "b"), of_double("a", "b") + "# b: mismatch", {"a": "same", "b": "broken"}, False),
        (of_double("a", "b"), of_double("a"), {"a": "same", "b": "missing"}, False),
        (of_double("a"), of_double("a", "b"), {"a": "same", "b": "added"}, True),
        (of_double("a"), of_double("renamed"), {"renamed": "same"}, True),
        ("", of_double("a"), {"a": "same"}, True),
    ],
)
def test_ab_judges_each_implementation_against_its_own_past(
    tmp_path, monkeypatch, old, new, expected, passes
):
    author = Author(tmp_path)
    sides = {
        "base": {"plugin": author.plugin("old.py", old)},
        "new": {"plugin": author.plugin("new.py", new)},
    }
    paired = author.ab(monkeypatch, **sides)
    assert (verdicts(paired.comparison.cases), paired.ok) == (expected, passes)


def test_ab_finds_the_base_sides_kernel_although_this_process_cannot_see_it(tmp_path, monkeypatch):
    author = Author(tmp_path)
    sides = {
        "base": {"plugin": author.plugin("old.py", "# Only the side's own process registers 'a'.")},
        "new": {"plugin": author.plugin("new.py", of_double("a"))},
    }
    rows = farm.load(author.ab(monkeypatch, **sides).run)
    assert set(rows["implementation"]) == {"a"}


def test_a_night_follows_implementations_as_they_are_added_and_names_them(tmp_path):
    author = Author(tmp_path)
    assert author.night(plugin=[author.plugin("k.py", "")]).ok
    night = author.night(plugin=[author.plugin("k.py", of_double("mine"))])
    assert night.ok and verdicts(night.comparison.cases) == {"reference": "same", "mine": "added"}
    night = author.night(plugin=[author.plugin("k.py", of_double("mine") + "# mine: mismatch")], outputs=True)
    assert not night.ok and verdicts(night.comparison.cases) == {"reference": "same", "mine": "broken"}
    for name in ("summary.md", "junit.xml", "report.html"):
        assert "Ran mine (1 case), reference (1 case)." in Path(night.run.location, name).read_text()


def test_a_night_in_which_only_the_reference_could_run_fails(tmp_path):
    author = Author(tmp_path)
    plugin = [author.plugin("k.py", of_double("mine") + "# mine: unsupported")]
    night = author.night(plugin=plugin)
    assert not night.ok and "None of your implementations (mine)" in night.comparison.objections[0]
    assert author.night(plugin=plugin, implementation="reference").ok


@pytest.mark.parametrize("is_good_end_right", [True, False])
def test_bisect_follows_each_implementation(tmp_path, monkeypatch, is_good_end_right):
    author, git, commits = Author(tmp_path), Project(tmp_path).git, []
    for faults in ("", "# b: mismatch", "# b: mismatch\n# a: mismatch"):
        author.plugin("k.py", of_double("a", "b") + faults)
        git("add", "k.py")
        git("commit", "-q", "-m", "Edit the kernels")
        commits.append(git("rev-parse", "HEAD"))
    author.file.write_text("double\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("farm.engine.pool_set.on_ray", author.cluster().connect)
    good = commits[0 if is_good_end_right else 1]
    bisection = farm.bisect("list.txt", good=good, bad="HEAD", plugin=["k.py"], cache=tmp_path / "cache")
    found = {case.implementation: case.commit for case in bisection.cases}
    assert found == {"a": commits[2], "b": commits[1] if is_good_end_right else None}
    assert bisection.ok == is_good_end_right


@pytest.mark.parametrize("role", ["base", "new"])
def test_a_side_beside_a_revision_is_called_the_working_files(tmp_path, monkeypatch, role):
    author, project = Author(tmp_path), Project(tmp_path)
    author.plugin("k.py", of_double("a"))
    author.file.write_text("double\n")
    project.git("add", "k.py")
    project.git("commit", "-qm", "Add the kernel")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("farm.engine.pool_set.on_ray", author.cluster().connect)
    paired = farm.ab("list.txt", plugin=["k.py"], cache=tmp_path / "cache", **{role: ["rev=HEAD"]})
    revision = "rev=" + project.git("rev-parse", "HEAD")[:12]
    names = {"base": paired.comparison.base, "new": paired.comparison.new}
    assert names.pop(role) == revision
    assert list(names.values()) == ["the working files"]


def test_the_summary_takes_speed_ups_over_the_reference_and_names_a_failed_solution(tmp_path, capsys):
    rows = [
        row("double", 10, implementation="a"),
        row("double", 100, implementation="reference"),
        row("double", status="mismatch", message="it is wrong", implementation="sloppy"),
        row(GEMM, 10, implementation="a"),
        row(GEMM, 30, implementation="torch"),
    ]
    print_summary(open_run(write_run(tmp_path / "run", rows)))
    printed = capsys.readouterr().out
    for phrase in (
        "speed-ups over reference",
        "10.0x",
        "speed-ups over torch",
        "3.00x",
        "it is wrong (sloppy)",
    ):
        assert phrase in printed
    assert "Ran a (2 cases), reference (1 case), sloppy (1 case), torch (1 case)." in printed
