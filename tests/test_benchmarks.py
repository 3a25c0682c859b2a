"""The benchmarks take hours, so nothing else would notice that a rename or a new parameter has broken one."""

import ast
import importlib
import inspect

import pytest

from tests.command_line import ROOT

SCRIPTS = sorted((ROOT / "benchmarks").glob("*.py"))
OWN_PACKAGES = ("farm", "registry", "tests", "harness")


def imported_names(tree):
    """Imports what the script takes from the project, and returns it by the name that the script uses."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in OWN_PACKAGES:
            for alias in node.names:
                module = importlib.__import__(node.module, fromlist=[alias.name])
                names[alias.asname or alias.name] = getattr(module, alias.name)
    return names


def misfit(call, function):
    """Returns why the function would refuse the arguments of this call, or None if it would take them."""
    arguments = [argument for argument in call.args if not isinstance(argument, ast.Starred)]
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    is_complete = (len(arguments), len(keywords)) == (len(call.args), len(call.keywords))
    try:
        signature = inspect.signature(function)
    except ValueError:  # Python knows no signature for a class such as an exception.
        return None
    try:
        (signature.bind if is_complete else signature.bind_partial)(*arguments, **keywords)
    except TypeError as error:
        return f"line {call.lineno}: {call.func.id}: {error}"
    return None


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_what_a_benchmark_imports_from_the_project_exists_and_takes_its_arguments(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    tree = ast.parse(script.read_text())
    names = imported_names(tree)
    calls = [
        node for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    ]
    misfits = [misfit(call, names[call.func.id]) for call in calls if call.func.id in names]
    assert list(filter(None, misfits)) == []
