"""torch's private names stand in one module of each package, and this torch has them all."""

import ast

import pytest
import torch

from farm.core import torch_internals as in_farm
from registry import torch_internals as in_registry
from tests.command_line import ROOT

NAMES = [(module, name) for module in (in_farm, in_registry) for name in module.NAMES]


@pytest.mark.parametrize(("module", "name"), NAMES, ids=[name for _, name in NAMES])
def test_this_torch_has_each_name(module, name):
    assert getattr(module, name) is not None


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{each.name}" for each in node.names]
        elif isinstance(node, ast.Import):
            names = [each.name for each in node.names]
        else:
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
        for parts in (name.split(".") for name in names if "(" not in name):
            is_private = any(each.startswith("_") and not each.endswith("__") for each in parts)
            if (
                parts[0] == "torch"
                and is_private
                and parts[1] != "ops"
                and not hasattr(torch.ops.aten, parts[1])
            ):
                yield f"{path.relative_to(ROOT)}: {'.'.join(parts)}"


def test_no_other_module_uses_one():
    sources = [path for package in ("farm", "registry") for path in (ROOT / package).rglob("*.py")]
    assert [name for path in sources for name in private_names(path)] == []
    assert list(private_names(ROOT / "tests/rehearsal/tensors.py"))
