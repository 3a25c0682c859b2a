"""Names and loads a model given as `FILE.py:FUNCTION`.

The function, its factory, returns the model and its inputs.
"""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.core.errors import FarmError

_SOURCE = re.compile(r"(.+\.py)(?::(.*))?", re.DOTALL)


class NoFactory(FarmError):
    """The model's file has no function of the given name, so the command line is at fault and not the model."""


@dataclass(frozen=True)
class Model:
    """A Model names a file, and the function in it that makes the model and its inputs."""

    file: str
    factory: str

    @classmethod
    def named(cls, source: str) -> "Model | None":
        """Parses `FILE.py:FUNCTION`. Returns None if the source does not name a Python file."""
        if not (named := _SOURCE.fullmatch(source)):
            return None
        file, factory = os.path.expanduser(named[1]), named[2] or ""
        if not factory.isidentifier():
            raise FarmError(
                f"name the function that makes the model and its inputs, as in {named[1]}:FUNCTION"
            )
        if not os.path.isfile(file):
            raise FarmError(f"cannot read the model {file}: there is no such file")
        return cls(file, factory)

    @property
    def key(self) -> str:
        """Returns the model's key in the cache.

        The key leaves out the folder, which differs between machines. Inductor tells different graphs apart by
        itself.
        """
        return hashlib.sha256(os.fsencode(f"{Path(self.file).name}:{self.factory}")).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.file}:{self.factory}"


def call_factory(model: Model, import_file: Callable[[], ModuleType]) -> Any:
    """Imports the model's file as if Python had been started on it, and returns what its factory returns.

    `import_file` runs the file, which may be on this machine's disk or may have come as text. This changes
    `sys.argv` and `sys.path` for good, so call it only in a process that exists for this model.
    """
    sys.argv = [model.file]
    sys.path[:0] = [str(Path(model.file).resolve().parent), os.getcwd()]
    if not callable(factory := getattr(import_file(), model.factory, None)):
        raise NoFactory(f"{model.file} has no function named {model.factory}")
    return factory()


@contextlib.contextmanager
def hiding_farms_registry() -> Iterator[None]:
    """Lets the block import a module of the user's own that is named `registry`, and then restores farm's."""

    def remove_registry() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == "registry"]
        return {name: sys.modules.pop(name) for name in names}

    farms_modules = remove_registry()
    try:
        yield
    finally:
        remove_registry()
        sys.modules.update(farms_modules)


def model_and_inputs(made: Any) -> tuple[Any, tuple[Any, ...], Mapping[str, Any]]:
    """Splits what a factory returned into the model, its positional arguments and its keyword arguments."""
    if not isinstance(made, tuple | list) or len(made) != 2 or not callable(made[0]):
        raise FarmError(f"the factory returned a {type(made).__name__}, not (model, inputs)")
    model, inputs = made
    if isinstance(inputs, Mapping):
        return model, (), inputs
    return model, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
