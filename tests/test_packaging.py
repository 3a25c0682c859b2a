"""farm works from a wheel, away from its source tree."""

import os
import re
import subprocess
import sys

import pytest

from tests.command_line import QUICK, ROOT, process_options

pytestmark = pytest.mark.slow


def test_an_installed_wheel_runs_a_case_and_writes_its_report(tmp_path):
    site = tmp_path / "site"
    offline = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")
    subprocess.check_call([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT])
    assert {name for name in os.listdir(site) if not name.endswith(".dist-info")} == {
        "bin",
        "farm",
        "registry",
    }

    (tmp_path / "list.txt").write_text("MIOpenDriver gemm -m 4 -n 4 -k 4")
    (tmp_path / "where.py").write_text(f"import farm\nassert farm.__file__.startswith({str(site)!r})\n")
    options = process_options(tmp_path, {"PYTHONPATH": str(site)})
    run = ("run", "list.txt", "--plugin", "where.py", "--name", "r", "--device", "cpu", *QUICK)
    assert "1 ok" in subprocess.check_output([site / "bin" / "farm", *run], **options)
    subprocess.check_call([site / "bin" / "farm", "report", "r", "-o", "r.html"], **options)
    assert "gemm" in (tmp_path / "r.html").read_text()


def test_no_pattern_has_a_possessive_group():
    """Before Python 3.11.5, and so on Debian 12, `(...)*+` matches too much. `(?>(...)*)` is right there."""
    sources = [path for package in ("farm", "registry") for path in (ROOT / package).rglob("*.py")]
    assert sources
    assert [path for path in sources if re.search(r"[)}][*+?]\+", path.read_text())] == []
