"""Describes all that is public. `python -m tests.public_api > tests/fixtures/api-vN.json` pins a release."""

import dataclasses
import importlib
import inspect
import json
import tempfile

import typer.main

import farm
from farm.cli import app

_VALUE_READERS = ("integer", "natural", "positive", "boolean", "real", "one_of")


def parameters(function):
    """Each one's name, how it is passed, and its default if that is plain data."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "optional"

    return [
        [each.name, each.kind.name, default(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def _described(value):
    if not callable(value):
        return {}
    if not isinstance(value, type):
        return {"parameters": parameters(value)}
    if issubclass(value, Exception):
        made = {"parameters": parameters(value.__init__)} if "__init__" in vars(value) else {}
        return made | {"members": sorted(base.__name__ for base in value.__mro__)}
    own = {name: each for name, each in inspect.getmembers(value) if not name.startswith("_")}
    fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return {
        "parameters": parameters(value),
        "members": sorted(name for name in {*own, *fields} if not name.startswith("_")),
        "methods": {name: parameters(each) for name, each in own.items() if inspect.isfunction(each)},
    }


def _commands(command, path):
    yield path, sorted(flag for each in command.params for flag in each.opts)
    for name, each in getattr(command, "commands", {}).items():
        yield from _commands(each, f"{path} {name}")


def public_api():
    names = {"registry.flags": _VALUE_READERS}
    names |= {
        module: importlib.import_module(module).__all__ for module in ("farm", "farm.backend", "registry")
    }
    described = {
        f"{module}.{name}": _described(getattr(importlib.import_module(module), name))
        for module, each in names.items()
        for name in each
    }
    with tempfile.NamedTemporaryFile("w") as listed:
        print("gemm -m 2 -n 2 -k 2\ngemm -m x", file=listed, flush=True)
        workload = farm.parse(listed.name)
    parts = {"workload": workload, "case": workload.cases[0], "rejection": workload.rejected[0]}
    described |= {name: {"members": _described(type(each))["members"]} for name, each in parts.items()}
    return described | {
        path: {"members": flags} for path, flags in _commands(typer.main.get_command(app), "$ farm")
    }


if __name__ == "__main__":
    print(
        "{\n"
        + ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in public_api().items())
        + "\n}"
    )
