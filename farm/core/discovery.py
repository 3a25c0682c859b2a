"""Finds the modules of a package, so that a new one needs no registration."""

import importlib
import pkgutil
from typing import Any


def discovered(package: str, name: str) -> list[Any]:
    """What each module of the package has under that name. Modules that begin with _ are helpers."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [
        getattr(importlib.import_module(f"{package}.{each.name}"), name)
        for each in modules
        if not each.name.startswith("_")
    ]
