"""A backend builds an implementation's function into the kernel that is checked and timed.

Each is one module here with a function `build(function, target)`. This file imports no torch.
"""

import importlib
import pkgutil
from types import ModuleType


def backend_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def backend_named(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
