"""An edit anywhere behind a plugin's function must change its fingerprint, and a move must not."""

import linecache

import pytest

from farm.kernels.fingerprint import fingerprint
from farm.kernels.plugins import plugins_loaded
from registry.implementations import select
from tests.checks import CPU, only_case

FILES = {
    "plugin.py": """
import pathlib
import torch
import my_helper
from registry import implementation

SCALE = float(pathlib.Path(__file__).with_name("scale.txt").read_text())
TABLE = torch.tensor([SCALE + 0, float(pathlib.Path(__file__).with_name("table.txt").read_text())])

@implementation("gemm", name="mine")
def build(signature, target):
    def product(a, b):
        import my_late_helper
        return my_late_helper.finish(my_helper.multiply(a, b)) * SCALE * TABLE[1] + 0
    return product
""",
    "my_helper.py": "def multiply(a, b):\n    return a @ b + 0\n",
    "my_late_helper.py": "def finish(c):\n    return c + 0\n",
    "scale.txt": "1.0 ",
    "table.txt": "1.0 ",
}


def fingerprint_in(folder, files):
    """As a fresh worker would take it."""
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    linecache.clearcache()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        with plugins_loaded([str(folder / "plugin.py")]):
            implementation, function = select(only_case("gemm -m 2 -n 2 -k 2"), CPU)
            taken = fingerprint(implementation.builder, function)
    return taken


@pytest.mark.parametrize("edited", FILES)
def test_an_edit_changes_it(tmp_path, edited):
    text = FILES[edited].replace("+ 0\n", "+ 1\n").replace("1.0 ", "2.0")
    assert fingerprint_in(tmp_path / "a", FILES) != fingerprint_in(tmp_path / "b", FILES | {edited: text})


def test_a_move_does_not(tmp_path):
    assert fingerprint_in(tmp_path / "a", FILES) == fingerprint_in(tmp_path / "b", FILES)


def test_values_that_refer_to_themselves_end():
    first, second = [1], [2]
    for each in (first, second):
        each.append(each)
    assert fingerprint(first) != fingerprint(second)
