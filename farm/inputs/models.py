"""A model that is named as `file.py:function`, where the function returns it with its inputs."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.core.errors import FarmError

_SOURCE = re.compile(r"(.+\.py)(?::(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Model:
    file: str
    factory: str

    @classmethod
    def named(cls, source: str) -> "Model | None":
        """None if the source is not of the form `file.py:factory`."""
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
        """Without the folder, which differs between machines. Inductor tells the graphs apart by itself."""
        return hashlib.sha256(os.fsencode(f"{Path(self.file).name}:{self.factory}")).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.file}:{self.factory}"


def model_and_inputs(made: Any) -> tuple[Any, tuple[Any, ...], Mapping[str, Any]]:
    if not isinstance(made, tuple | list) or len(made) != 2 or not callable(made[0]):
        raise FarmError(f"the factory returned a {type(made).__name__}, not (model, inputs)")
    model, inputs = made
    if isinstance(inputs, Mapping):
        return model, (), inputs
    return model, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}
