"""The requests that `farm.models.compiled_cache` sends to `farm.models.compiling_process`."""

from dataclasses import dataclass
from pathlib import Path

from farm.inputs.models import Model


@dataclass(frozen=True)
class BuildModel:
    """This request compiles a model, and puts the files that Inductor wrote into the cache."""

    cache_root: Path
    model: Model


@dataclass(frozen=True)
class VerifyModel:
    """This request runs a model on a copy of the cached files, to prove that it compiles nothing."""

    cache_root: Path
    model: Model


@dataclass(frozen=True)
class InspectEntry:
    """This request tests whether a model's entry in the cache is sound and suits this machine."""

    cache_root: Path
    entry: str


CompileRequest = BuildModel | VerifyModel | InspectEntry
