"""The commands, on real slots."""

import json
import shlex
import signal
import sysconfig
import venv
from pathlib import Path

import pandas as pd
import pytest

from tests.command_line import QUICK, farm, json_lines, start_farm, wait_until

pytestmark = pytest.mark.slow

BRIEFLY = ("list.txt", "--device", "cpu", "--workers", 1, *QUICK[:4], "--min-effect", 0.5, "--max-pairs", 6)
AS_JSON = (*BRIEFLY, "--format", "json")


def verdicts(done):
    return {case["line"]: (case["verdict"], case["status"]) for case in json_lines(done.stdout)}


def test_each_fault_is_laid_on_its_own_side_and_case(project, tmp_path):
    project.cases(7)
    project.kernel("old.py", {3: "slow", 6: "wrong"})
    project.kernel("new.py", {2: "slow", 4: "wrong", 5: "crash", 7: "hang"})
    sides = ("--base", "plugin=old.py", "--new", "plugin=new.py", "--timeout", 3, "--build-timeout", 6)
    done = farm("ab", *AS_JSON, *sides, "--name", "r", "--output", "out", cwd=tmp_path, expect=1)
    assert verdicts(done) == {
        1: ("same", "ok"),
        2: ("regressed", "ok"),
        3: ("improved", "ok"),
        4: ("broken", "mismatch"),
        5: ("broken", "crash"),
        6: ("fixed", "ok"),
        7: ("broken", "timeout"),
    }
    rows = pd.read_parquet(tmp_path / "results/r/results.parquet")
    slow = rows.query("line == 2")
    assert slow["process"].nunique() == len(slow) >= 8
    assert rows.query("status != 'ok'")["median_us"].isna().all()
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"junit.xml", "summary.md", "report.html"}
    assert farm("compare", "r", "--format", "json", cwd=tmp_path, expect=1).stdout == done.stdout
    assert "mismatch" in farm("show", "r", cwd=tmp_path, expect=None).stdout


def test_another_environment_needs_only_torch_and_gets_its_variables(project, tmp_path):
    venv.create(other := tmp_path / "other", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": other}))
    needed = ("torch", "functorch", "typing_extensions", "sympy", "mpmath", "networkx", "filelock", "nvidia")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.name.startswith(needed):
            (packages / package.name).symlink_to(package)
    project.cases(2)
    project.kernel("k.py", {})
    sides = ("--plugin", "k.py", "--new", "python=other", "--new", "env.FAULT2=slow")
    done = farm("ab", *AS_JSON, *sides, "--name", "r", cwd=tmp_path, expect=1)
    assert verdicts(done) == {1: ("same", "ok"), 2: ("regressed", "ok")}
    assert "env.FAULT2" in (tmp_path / "results/r/summary.md").read_text()

    (tmp_path / "k.py").write_text("import pandas\n")
    assert "pandas" in farm("ab", *BRIEFLY, *sides, cwd=tmp_path, expect=2).stderr


def test_a_red_night_prints_the_bisection_that_finds_its_commits_even_if_interrupted(project, tmp_path):
    project.cases(3)
    faults = [{}, {}, {1: "slow"}, {1: "slow", 9: "unbuildable"}, {1: "slow"}, {1: "slow", 2: "wrong"}]
    commits = [project.commit("source.py", fault) for fault in faults]
    build = f"git rev-parse HEAD >> {tmp_path}/builds; ! grep -q unbuildable source.py && cp source.py k.py"
    sides = ("--base", f"rev={commits[0]}", "--new", "rev=HEAD", "--build", build, "--plugin", "k.py")
    night = farm("nightly", *AS_JSON, *sides, "--name", "a", cwd=tmp_path, expect=1)
    assert verdicts(night) == {1: ("regressed", "ok"), 2: ("broken", "mismatch"), 3: ("same", "ok")}
    assert len(list(tmp_path.glob("results/nightly-history/*/*.parquet"))) == 1

    printed = night.stderr[night.stderr.index("farm bisect ") :].splitlines()[0]
    bisect = (*shlex.split(printed)[1:], "--name", "b", "--format", "json")
    first = start_farm(*bisect, cwd=tmp_path)
    wait_until(lambda: len((tmp_path / "builds").read_text().split()) > 2, 200)
    first.send_signal(signal.SIGINT)
    assert first.communicate() and first.returncode == 130
    found = json_lines(farm(*bisect, "--resume", cwd=tmp_path).stdout)
    assert {culprit["verdict"]: culprit["commit"] for culprit in found} == {
        "regressed": commits[2],
        "broken": commits[5],
        "same": None,
    }
    assert json.loads((tmp_path / "results/b/run.json").read_text())["sessions"] == 2
    assert (tmp_path / "builds").read_text().count(commits[0]) == 1
    assert (
        project.git("rev-parse", "HEAD") == commits[-1]
        and len(project.git("worktree", "list").splitlines()) == 1
    )
    farm("cache", "list", cwd=tmp_path)


def test_a_base_side_whose_kernel_reads_the_working_files_is_refused_and_not_called_fixed(project, tmp_path):
    project.cases(2)
    project.commit("tiles.txt", {1: "old"})
    project.commit("tiles.txt", {1: "new"})
    project.kernel("k.py", {})
    reading = (
        (tmp_path / "k.py").read_text().replace('fault == "crash"', "case.m == 2 and not open('tiles.txt')")
    )
    (tmp_path / "k.py").write_text(reading)
    done = farm("ab", *BRIEFLY, "--plugin", "k.py", "--base", "rev=HEAD~", cwd=tmp_path, expect=2)
    assert "the base side is refused" in done.stderr and "tiles.txt" in done.stderr
