"""Describes the public API, and the part of it that the manual shows.

`python -m tests.public_api > tests/fixtures/api-vN.json` pins that part for a release.
"""

import dataclasses
import importlib
import inspect
import json
import re
import tempfile

import typer.main

import farm
from farm.cli import app
from tests.command_line import ROOT

_VALUE_READERS = ("integer", "natural", "positive", "boolean", "real", "one_of")
# Users build these classes. They only receive the others, whose constructors may change.
_BUILT_BY_USERS = {
    *(f"farm.backend.{name}" for name in ("Backend", "CompileError", "Kernel", "Pipeline")),
    *(f"registry.{name}" for name in ("Flag", "FlagTable", "Op", "Signature", "Slices", "TensorSpec")),
    *("registry.Guess", "farm.Judge"),
}
# The manual says that these have the fields of a JSON row, all of which are public.
_JSON_ROWS = ("farm.CaseVerdict", "farm.Culprit")
# The pages have these words, but for something else.
_SAME_WORD_ONLY = {
    "farm.backend.Backend": {"knobs"},
    "farm.backend.Kernel": {"digest"},
    "registry.Op": {"traits"},
    "registry.Target": {"parse"},
    "workload": {"inputs"},
}
# The first prefix that fits a name gives the pages that describe it.
_PAGES = {
    "registry.": ("extending",),
    "farm.backend.": ("backends",),
    "farm.Applied": ("tuning-database",),
    "farm.CheckResult": ("checking",),
    "farm.Judge": ("judge",),
    "farm.Verdict": ("judge",),
    "farm.Capture": ("capture",),
    "farm.Tuning": ("python", "tuning", "tuning-models"),
    "": ("python", "nightly", "ab"),
}


def parameters(function):
    """Returns each parameter's name, how it is passed, and its default if that is plain data."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"

    return [
        [parameter.name, parameter.kind.name, default(parameter.default)]
        for parameter in inspect.signature(function).parameters.values()
    ]


def _describe(value):
    if not callable(value):
        return {}
    if not isinstance(value, type):
        return {"parameters": parameters(value)}
    if issubclass(value, Exception):
        constructor = {"parameters": parameters(value.__init__)} if "__init__" in vars(value) else {}
        return constructor | {"bases": sorted(base.__name__ for base in value.__mro__)}
    members = {name: member for name, member in inspect.getmembers(value) if not name.startswith("_")}
    annotated = {name for base in value.__mro__ for name in inspect.get_annotations(base)}
    return {
        "parameters": parameters(value),
        "members": sorted(name for name in {*members, *annotated} if not name.startswith("_")),
        "methods": {
            name: parameters(member) for name, member in members.items() if inspect.isfunction(member)
        },
    }


def _commands(command, path):
    yield (
        path,
        sorted(flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")),
    )
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{path} {name}")


def public_api():
    """Describes every exported name and every command, with all their members, documented or not."""
    exported = {"registry.flags": _VALUE_READERS}
    exported |= {
        module: importlib.import_module(module).__all__ for module in ("farm", "farm.backend", "registry")
    }
    described = {
        f"{module}.{name}": _describe(getattr(importlib.import_module(module), name))
        for module, names in exported.items()
        for name in names
    }
    with tempfile.NamedTemporaryFile("w") as listed:
        print("gemm -m 2 -n 2 -k 2\ngemm -m x", file=listed, flush=True)
        workload = farm.parse(listed.name)
    parts = {"workload": workload, "case": workload.cases[0], "rejection": workload.rejected[0]}
    described |= {name: {"members": _describe(type(part))["members"]} for name, part in parts.items()}
    return described | {
        path: {"flags": flags} for path, flags in _commands(typer.main.get_command(app), "$ farm")
    }


def _words_in_code(name):
    """Returns the words in the code spans and the Python blocks of the pages that describe the name."""
    pages = next(pages for prefix, pages in _PAGES.items() if name.startswith(prefix))
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    code = re.findall(r"```python\n(.*?)```|```.*?```|`([^`]+)`", text, re.DOTALL)
    return set(re.findall(r"\w+", " ".join(map(" ".join, code))))


def documented_part(name, description):
    """Returns the description without the members that the manual does not show."""
    if "members" not in description:
        return description
    shown = _words_in_code(name) - _SAME_WORD_ONLY.get(name, set())
    if name in _JSON_ROWS:
        shown |= {field.name for field in dataclasses.fields(getattr(farm, name.removeprefix("farm.")))}
    part = {"members": [member for member in description["members"] if member in shown]}
    if methods := {
        method: taken for method, taken in description.get("methods", {}).items() if method in shown
    }:
        part["methods"] = methods
    if name in _BUILT_BY_USERS:
        part["parameters"] = [
            [parameter, kind, default]
            for parameter, kind, default in description["parameters"]
            if parameter in shown or kind != "KEYWORD_ONLY"
        ]
    return part


def format_pins(api):
    """Returns the documented part of an API as JSON, with a line for each name."""
    lines = [f"{json.dumps(name)}: {json.dumps(documented_part(name, api[name]))}" for name in api]
    return "{\n" + ",\n".join(lines) + "\n}"


if __name__ == "__main__":
    print(format_pins(public_api()))
