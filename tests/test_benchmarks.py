"""The benchmarks take hours, so nothing else would notice that a rename has broken one."""

import ast
import importlib

import pytest

from tests.command_line import ROOT


@pytest.mark.parametrize("script", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda path: path.name)
def test_all_that_a_benchmark_imports_from_the_project_exists(script):
    imports = (node for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.ImportFrom))
    missing = [
        f"{node.module}.{each.name}"
        for node in imports
        if node.module.partition(".")[0] in ("farm", "registry", "tests")
        for each in node.names
        if not hasattr(importlib.__import__(node.module, fromlist=[each.name]), each.name)
    ]
    assert not missing
