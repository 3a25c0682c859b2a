"""farm works from a wheel, away from its source tree."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.command_line import QUICK, ROOT, farm, process_options
from tests.commands.two_sides.conftest import Project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("wheel") / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
    subprocess.check_call([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT])
    return site


def test_an_installed_wheel_runs_a_case_and_writes_its_report(site, tmp_path):
    assert {name for name in os.listdir(site) if not name.endswith(".dist-info")} == {
        "bin",
        "farm",
        "registry",
    }

    (tmp_path / "list.txt").write_text("MIOpenDriver gemm -m 4 -n 4 -k 4")
    (tmp_path / "where.py").write_text(
        f"import farm, os\nassert os.path.realpath(farm.__file__).startswith({str(site)!r})\n"
    )
    options = process_options(tmp_path, {"PYTHONPATH": str(site)})
    run = ("run", "list.txt", "--plugin", "where.py", "--name", "r", "--device", "cpu", *QUICK)
    assert "1 ok" in subprocess.check_output([site / "bin" / "farm", *run], **options)
    subprocess.check_call([site / "bin" / "farm", "report", "r", "-o", "r.html"], **options)
    assert "gemm" in (tmp_path / "r.html").read_text()
    printed = subprocess.check_output([site / "bin" / "farm", "template", "farm.sbatch"], **options)
    assert printed == (ROOT / "configs/farm.sbatch").read_text()


def test_its_self_test_passes_on_a_cpu_whatever_the_config_says_and_leaves_nothing(site, tmp_path):
    folders = {name: tmp_path / name for name in ("HOME", "XDG_CACHE_HOME", "work")}
    for folder in folders.values():
        folder.mkdir()
    (config := tmp_path / "loose.toml").write_text("tolerance_scale = 100")
    env = {name: str(folder) for name, folder in folders.items()} | {"PYTHONPATH": str(site)}
    options = ("--device", "cpu", "--workers", 1, "--config", config, "--format", "json")
    record = json.loads(farm("doctor", "--self-test", *options, cwd=folders["work"], env=env).stdout)
    passed = {check["check"] for check in record["checks"] if check["passed"]}
    assert record["passed"] and len(passed) == 13
    assert {"passes bfloat16", "refuses an inexact kernel", "timer host_clock", "survives a crash"} <= passed
    assert [path for folder in folders.values() for path in folder.rglob("*")] == []


def test_no_pattern_has_a_possessive_group():
    """Before Python 3.11.5, and so on Debian 12, `(...)*+` matches too much. `(?>(...)*)` is right there."""
    sources = [path for package in ("farm", "registry") for path in (ROOT / package).rglob("*.py")]
    assert sources
    assert [path for path in sources if re.search(r"[)}][*+?]\+", path.read_text())] == []


def test_a_checkout_of_a_package_that_torch_imports_beats_the_one_beside_an_installed_farm(site, tmp_path):
    shutil.copytree(site, beside := tmp_path / "site-packages")
    (tmp_path / "repo").mkdir()
    project = Project(tmp_path / "repo")
    project.cases(1)
    project.kernel("k.py", {})
    harness = project.folder / "k.py"
    harness.write_text("import tqdm\n" + harness.read_text().replace('fault == "wrong"', "tqdm.ERROR"))
    for folder, error in ((beside, 0), (project.folder / "python", 1), (project.folder / "python", 0)):
        (folder / "tqdm").mkdir(parents=True, exist_ok=True)
        (folder / "tqdm/__init__.py").write_text(f"ERROR = {error}\n")
        project.git("add", "--all", ":!k.py")
        project.git("commit", "-qm", "Change the package")
    flags = ("--plugin", "k.py", "--base", "rev=HEAD~", "--device", "cpu", "--workers", 1, "--format", "json")
    command = [beside / "bin/farm", "ab", "list.txt", *map(str, (*flags, *QUICK[:4]))]
    options = process_options(project.folder, {"PYTHONPATH": str(beside)})
    assert '"fixed"' in subprocess.run(command, stdout=subprocess.PIPE, check=False, **options).stdout
