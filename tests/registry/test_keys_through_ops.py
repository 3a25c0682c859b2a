"""A problem's key follows the code behind the ops that it calls, and the modules that its file imports."""

import subprocess
import sys

import pytest

from registry.problems.digest import program_digest, source_digest

# torch keeps an op for the life of a process, so one child makes all the digests.
CHILD = """
import sys, torch
from registry.problems.digest import digest
from registry.source_modules import module_from

CUSTOM = '''
@torch.library.custom_op("ours::f", mutates_args=())
def f(x: torch.Tensor) -> torch.Tensor: return x + {}
'''
LIBRARY = 'lib = torch.library.Library("theirs", "FRAGMENT"); lib.define("g(Tensor x) -> Tensor")\\n'
FORMS = {
    "call": CUSTOM.format("EDIT") + "def reference(x): return torch.ops.ours.f.default(x)",
    "alias": CUSTOM.format("EDIT") + "op = torch.ops.ours.f\\ndef reference(x): return op(x)",
    "space": CUSTOM.format("EDIT") + "space = torch.ops.ours\\ndef reference(x): return space.f(x)",
    "kernel": CUSTOM.format(0) + "@f.register_kernel('cpu')\\ndef _(x): return x + EDIT\\n"
    "def reference(x): return f(x)",
    "impl": LIBRARY + "def g(x): return x + EDIT\\nlib.impl('g', g, 'CPU')\\n"
    "def reference(x): return torch.ops.theirs.g(x)",
    "decorator": LIBRARY + "@torch.library.impl('theirs::g', 'cpu', lib=lib)\\ndef g(x): return x + EDIT\\n"
    "def reference(x): return torch.ops.theirs.g(x)",
    "unused": CUSTOM.format("EDIT") + "def reference(x): return torch.ops.aten.sin(x)",
}
for name, form in FORMS.items():
    digests = []
    for number, edit in enumerate(("1", "1 # comment", "2")):
        module = module_from("import torch\\n" + form.replace("EDIT", edit), "ours", f"/{name}{number}.py")
        digests.append(digest(module.reference))
        if hasattr(module, "lib"):
            module.lib._destroy()
    print(name, digests[0] == digests[1], digests[0] != digests[2])
"""


def test_an_edit_to_an_op_changes_the_key_of_a_reference_that_calls_it():
    lines = subprocess.check_output([sys.executable, "-c", CHILD], text=True).splitlines()
    followed = ("call", "alias", "space", "kernel", "impl", "decorator")
    assert lines == [*(f"{name} True True" for name in followed), "unused True False"]


@pytest.mark.parametrize("source", ["import key_helper", "def f():\n    from key_helper import WIDTH"])
def test_an_edit_to_an_imported_module_changes_the_key(tmp_path, monkeypatch, source):
    digests = []
    for number, text in enumerate(("WIDTH = 1", "WIDTH = 1  # A comment.", "WIDTH = 2")):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "key_helper.py").write_text("from key_sizes import WIDTH")
        (folder / "key_sizes.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        digests.append(program_digest(source))
        del sys.modules["key_helper"], sys.modules["key_sizes"]
    assert digests[0] == digests[1] != digests[2]


def test_a_file_that_imports_only_libraries_keeps_its_key():
    source = "import math, pytest, torch.nn as nn\nimport absent_module\ny = torch.ops.aten.sin"
    assert program_digest(source) == source_digest(source)
