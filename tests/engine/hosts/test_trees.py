"""Revisions and models give the same verdicts on hosts that share nothing."""

import json
import shutil
import subprocess

import pytest

from tests.command_line import QUICK, json_lines
from tests.commands.two_sides.conftest import Project
from tests.files import write

pytestmark = pytest.mark.slow

BRIEFLY = ("list.txt", "--device", "cpu", *QUICK[:4], "--min-effect", 0.5, "--max-pairs", 6)
# The kernel sleeps, so that the verdict does not depend on how busy the machine is.
PLUGIN = """
import time
from registry import implementation

@implementation("gemm", name="mine")
def build(case, target):
    import mypkg
    return lambda a, b: time.sleep(0.004 * mypkg.N) or a @ b
"""
PACKAGE = """
import ctypes, pathlib
N = {} * ctypes.CDLL(str(pathlib.Path(__file__).parent / "libk.so")).value()
"""
BUILD = (
    "mkdir -p build && cc -shared -fPIC dep.c -o build/libdep.so && "
    'cc -shared -fPIC k.c -o src/mypkg/libk.so -Lbuild -ldep "-Wl,-rpath,$PWD/build"'
)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_slow_commit_is_found_although_the_nodes_have_another_version(hosts, tmp_path):
    repo = Project(tmp_path)
    repo.cases(1)
    sources = {
        "k.c": "int dep(void); int value(void) { return dep(); }",
        "dep.c": "int dep(void) { return 1; }",
    }
    write(tmp_path, {"k.py": PLUGIN, ".gitignore": "*.so\nprivate.txt\n", **sources})
    commits = []
    for number, repeats in enumerate((1, 8, 8)):
        write(tmp_path, {"src/mypkg/__init__.py": PACKAGE.format(repeats), "version": str(number)})
        repo.git("add", ".")
        repo.git("commit", "-qm", str(number))
        commits.append(repo.git("rev-parse", "HEAD"))
    subprocess.run(BUILD, shell=True, check=True, cwd=tmp_path)
    write(tmp_path, {"private.txt": "mine", ".env": "KEY=mine"})
    for node in hosts.nodes:
        write(node.path(tmp_path), {"k.py": PLUGIN, "src/mypkg/__init__.py": "N = 1"})
    flags = (*BRIEFLY, "--plugin", "k.py", "--format", "json", "--build")

    night = hosts.farm("nightly", *flags, BUILD, "--base", f"rev={commits[0]}", cwd=tmp_path, expect=1)
    assert [case["verdict"] for case in json_lines(night.stdout)] == ["regressed"], night.stderr
    movable = BUILD.replace("$PWD", r"\$ORIGIN/../..")  # Its sides can share their parents, which is quicker.
    found = hosts.farm("bisect", *flags, movable, "--good", commits[0], "--bad", "HEAD", cwd=tmp_path)
    assert [case["commit"] for case in json_lines(found.stdout)] == [commits[1]], found.stderr
    copied = {file.name for node in hosts.nodes for file in node.path("/tmp").glob("farm-files-*/**/*")}
    assert "libdep.so" in copied and not copied & {"private.txt", ".env", ".git", "run.json"}
    for node in hosts.nodes:
        shutil.rmtree(node.path(tmp_path))


def test_an_interpreter_that_the_nodes_lack_is_named(hosts, tmp_path):
    Project(tmp_path).cases(1)
    write(tmp_path, {"other/bin/python": ""})
    (tmp_path / "other/bin/python").chmod(0o755)
    errors = hosts.farm("ab", *BRIEFLY, "--new", "python=other", cwd=tmp_path, expect=2).stderr
    assert f"lacks python={tmp_path}/other/bin/python of the new side" in errors
    assert any(node.name in errors for node in hosts.nodes)
    assert not list(tmp_path.rglob("*.parquet"))


# The default has to lose on any machine, so the plugin and the model both make it slow.
KERNELS = """
import time, torch
from registry import implementation

def product(a, b):
    return torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))

implementation("aten::mm", name="slow")(lambda case, target: lambda a, b: time.sleep(0.01) or product(a, b))
implementation("aten::mm", name="quick", drop_in=True)(lambda case, target: product)
"""
MODEL = """
import json, pathlib, torch
import mylib

def make():
    rows = json.loads(pathlib.Path(__file__).with_name("config.json").read_text())["rows"]
    weight = mylib.from_pretrained("checkpoint")
    mylib.slow_down()
    return lambda x: x @ weight, torch.randn(rows, len(weight))
"""
LIBRARY = """
import os, time, torch

def from_pretrained(folder):
    return torch.load(os.path.join(folder, os.listdir(folder)[0]))

def slow_down():
    global library
    library = torch.library.Library("aten", "IMPL")
    slow = lambda a, b: time.sleep(0.01) or torch.mm(a, b, out=a.new_empty(len(a), b.shape[1]))
    library.impl("mm", slow, "CPU")
"""


def test_a_model_is_tuned_with_its_own_modules_and_weights(hosts, tmp_path):
    import torch

    files = {"models/m.py": MODEL, "models/config.json": '{"rows": 12}', "mylib/__init__.py": LIBRARY}
    write(tmp_path, {"kernels.py": KERNELS, "checkpoint/weights.pt": "", **files})
    torch.save(torch.ones(37, 16), tmp_path / "checkpoint/weights.pt")
    for node in hosts.nodes:
        write(node.path(tmp_path), files | {"models/config.json": '{"rows": 5}', "mylib/__init__.py": ""})
    options = ("--plugin", "kernels.py", "--implementation", "quick", "--repeats", 1, "--winner-checks", 5)
    tuned = hosts.farm(
        "tune", "models/m.py:make", "--name", "t", *options, *QUICK, "--format", "json", cwd=tmp_path
    )
    (case,) = json_lines(tuned.stdout)
    assert "12" in case["command"] and "37" in case["command"]
    (gain,) = json.loads((tmp_path / "results/t/run.json").read_text())["model"]
    assert gain["winners"] == 1 and gain["low"] > 1.2
    for node in hosts.nodes:
        shutil.rmtree(node.path(tmp_path))
