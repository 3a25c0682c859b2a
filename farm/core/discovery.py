"""Finds the modules of a package, so that a new one needs no registration."""

import importlib
import pkgutil
from typing import Any


def discover(package: str, name: str) -> list[Any]:
    """Returns the attribute `name` of each module in the package. Modules that begin with _ are skipped."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [
        getattr(importlib.import_module(f"{package}.{module.name}"), name)
        for module in modules
        if not module.name.startswith("_")
    ]
