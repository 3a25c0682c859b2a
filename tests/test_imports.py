"""What a command loads at start-up. import-linter checks the layers."""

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
