"""Which code may import which."""

import ast
import subprocess
import sys

import pytest

from tests.command_line import QUICK, ROOT, process_options

PROGRAM = """
import atexit, sys
atexit.register(lambda: print("imported:", *sorted({"ray", "torch"} & set(sys.modules))))
from farm.cli import main
main()
"""


def heavy_imports(folder, *arguments):
    command = [sys.executable, "-P", "-c", PROGRAM, *map(str, arguments)]
    return (
        subprocess.check_output(command, **process_options(folder, None)).rpartition("imported:")[2].split()
    )


def importers(package, imported):
    def names(node):
        if isinstance(node, ast.ImportFrom):
            return [node.module or ""]
        return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []

    return {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if any(name.partition(".")[0] == imported for name in names(node))
    }


def test_the_registry_imports_nothing_from_farm():
    assert importers("farm", "registry") and not importers("registry", "farm")


def test_only_the_cluster_package_imports_ray():
    found = importers("farm", "ray") | importers("registry", "ray")
    assert {path.rpartition("/")[0] for path in found} == {"farm/cluster"}


def test_the_coordinator_imports_no_torch(tmp_path):
    (tmp_path / "list.txt").write_text("gemm -m 4 -n 4 -k 4")
    assert heavy_imports(tmp_path, "run", "list.txt", "--device", "cpu", *QUICK) == ["ray"]


RUN = ROOT / "tests/fixtures/results-v1/finished"


@pytest.mark.parametrize(
    "arguments",
    [
        ("--help",),
        ("parse", *sorted(ROOT.glob("workloads/*.txt"))),
        ("show", RUN),
        ("compare", RUN, RUN),
        ("report", RUN, "-o", "report.html"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_reading_commands_import_neither_torch_nor_ray(tmp_path, arguments):
    assert heavy_imports(tmp_path, *arguments) == []
