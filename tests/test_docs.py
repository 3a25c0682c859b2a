"""The manual stays true to the product."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import typer.main

import farm
from farm.cli import app
from farm.store.runs.schema import SCHEMA
from registry import Op
from tests import databases
from tests.command_line import QUICK, ROOT, process_options

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_script(script, folder):
    """Returns the output of shell commands, each of which must succeed."""
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    # On one core, each command starts one slot. Starting slots is most of the work.
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if shutil.which("taskset") else []
    done = subprocess.run(
        [*on_one_core, "sh", "-exc", script], capture_output=True, **process_options(folder, {"PATH": path})
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


# The README's commands run with the least effort. So few pairs decide nothing, and `ab` then exits with 1.
WITH_LEAST_EFFORT = f"""
farm() {{
    case $1 in
    run) command farm "$@" {" ".join(QUICK)} ;;
    tune) command farm "$@" {" ".join(QUICK)} --trials 2 --winner-checks 2 ;;
    ab) command farm "$@" {" ".join(QUICK)} --max-pairs 2 --implementation by_hand --name ab || [ $? = 1 ] ;;
    *) command farm "$@" ;;
    esac
}}
git init -q -b main && git add . && git -c user.name=farm -c user.email=farm@localhost commit -qm Start
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
def test_the_readmes_commands_work_unless_they_say_what_they_need(tmp_path):
    text = (ROOT / "README.md").read_text()
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines(keepends=True)
    script = "".join(line for line in lines if "# needs " not in line and not line.startswith("pip "))
    (check,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (tmp_path / "check.py").write_text(check)
    printed = run_script(f"{WITH_LEAST_EFFORT}{script}python check.py", tmp_path)

    shown = ["with speed-ups over reference", "9 ok", "mismatch: wrong on large values in x", "own share"]
    assert [words for words in shown if words not in printed or words not in text] == []
    assert all((tmp_path / name).stat().st_size for name in ("first.html", "configs.h", "farm.sbatch"))
    assert [case.status for case in farm.compare(tmp_path / "results/ab").cases] == ["ok"] * 3


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    pytest.importorskip("iree.compiler")
    text = (ROOT / "docs/tutorial.md").read_text()
    for name, source in re.findall(r"Save this as `(.+?)`:\s+```python\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(source)
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    run_script(script, tmp_path)

    assert list(farm.load(tmp_path / "results/first").status) == ["ok"] * 6
    entries = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert [entry["op"] for entry in entries] == ["conv"] * 2
    assert len(list(tmp_path.glob("kernels/kernels/*/*"))) == 3
    assert list(tmp_path.glob("results/*/junit.xml")) and (tmp_path / "first.html").stat().st_size

    # Whether tuning finds a winner depends on the machine. So a chosen one proves that `infer.py` uses winners.
    (pointwise,) = (entry["command"] for entry in entries if " -y 1 " in entry["command"])
    as_product = {"kernel": "gemm", "layout": "given", "upcast": False}
    databases.write_database(
        tmp_path / "tuning.json",
        databases.entry(pointwise, as_product, implementation="drop_in", default_us=200.0),
    )
    without_gpu = process_options(tmp_path, {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""})
    assert subprocess.check_output([sys.executable, "infer.py"], **without_gpu) == "1 calls ran a winner\n"


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors_of(linked), f"{target}#{anchor}"


def test_pages_that_other_files_mention_exist():
    folders = ("farm", "registry", "configs", "examples", "workloads", "benchmarks", "scripts")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.is_file()]
    mentions = [
        (file.name, ROOT / page, anchor)
        for file in files
        if file.suffix != ".pyc"
        for page, anchor in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
    ]
    assert mentions
    assert [
        (name, page.name, anchor)
        for name, page, anchor in mentions
        if not page.exists() or (anchor and anchor not in anchors_of(page))
    ] == []


def test_the_readme_leads_to_every_page_and_every_command_is_listed():
    readme, listed = (ROOT / "README.md").read_text(), (ROOT / "docs/commands.md").read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []
    assert [name for name in typer.main.get_command(app).commands if f"`farm {name}" not in listed] == []


@every_page
def test_commands_use_flags_that_exist(page):
    for words in re.findall(r"(?:^|`|\| )farm ([a-z][^`#|\n]*)", page.read_text(), re.MULTILINE):
        command = root = typer.main.get_command(app)
        for word in words.split()[:2]:
            command = getattr(command, "commands", {}).get(word, command)
        if command is not root:
            known = {flag for parameter in command.params for flag in parameter.opts}
            unquoted = re.sub(r"\"[^\"]*\"|'[^']*'", "", words)  # A quoted case has flags of its own.
            assert set(re.findall(r" (--[\w-]+)", unquoted)) <= known | {"--help"}, words


def test_every_column_and_public_function_is_described():
    assert [name for name in SCHEMA.names if f"`{name}`" not in (ROOT / "docs/results.md").read_text()] == []
    functions = [name for name in farm.__all__ if name[0].islower()]
    assert [name for name in functions if f"`{name}(" not in (ROOT / "docs/python.md").read_text()] == []


def test_every_hook_of_an_op_is_described():
    hooks = [field.name for field in dataclasses.fields(Op) if field.default is None]
    text = (ROOT / "docs/extending.md").read_text()
    assert hooks and [name for name in hooks if f"`{name}`" not in text] == []


def test_make_run_installs_the_backend_that_the_tutorial_uses():
    commands = subprocess.check_output(["make", "--dry-run", "--always-make", "run"], cwd=ROOT, text=True)
    backends = set(
        re.findall(r"^farm .*--backend (\w+)", (ROOT / "docs/tutorial.md").read_text(), re.MULTILINE)
    )
    assert all(f"[{backend}]" in commands for backend in backends) and backends
