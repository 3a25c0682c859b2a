"""Runs a model's steps. A model from a file runs on the farm's slots, and a callable in the caller's process."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import registry
from farm.core.errors import FarmError
from farm.core.jobs import Job, Launch
from farm.core.records import as_record
from farm.core.status import OK
from farm.engine.pool_set import PoolSet
from farm.engine.unstored_jobs import collect_value
from farm.inputs.models import Model
from farm.kernels.plugins import plugin_files
from farm.models.findings import Finding, ModelFailed, ModelStep, RunModel
from farm.store.cache.folder import Cache, cache_root

# A job with a new generation gets a fresh process. No search reaches these numbers.
_generations = itertools.count(1 << 20)


class OnSlots:
    """An OnSlots runner sends a model's file to a slot, and runs the model there."""

    def __init__(self, model: Model, seconds: float) -> None:
        self.name, self._model, self._seconds = str(model), model, seconds
        (source,) = plugin_files([model.file])
        self._source = replace(source, origin=str(Path(model.file).absolute()))
        self._own_registry = _read_own_registry(Path(model.file).parent)

    def run_step(self, pools: PoolSet, step: ModelStep[Finding], kind: str | None = None) -> Finding:
        """Does one step in a fresh process on this kind of device, and returns what it found.

        No other job runs meanwhile, because it would take a share of the memory's bandwidth.
        """
        job = Job(
            id=step.name,
            task=RunModel(
                source=self._source,
                own_registry=self._own_registry,
                factory=self._model.factory,
                step=step,
                keys=tuple(entry.key for entry in step.entries),
                seconds=self._seconds,
            ),
            generation=next(_generations),
            launch=Launch(is_plain=True, is_alone=True),
            kind=kind,
        )
        row, value = collect_value(pools.devices(), job)
        if row["status"] != OK:
            raise ModelFailed(f"{self.name}: {row['message']}")
        return as_record(step.finding_type, value, self.name)


def _read_own_registry(folder: Path) -> dict[str, str]:
    """Returns the text of the user's own `registry` module in the folder, and of the files that it imports.

    A plugin's sources leave that name out, because in a plugin it means farm's package.
    """
    module, package = folder / "registry.py", folder / "registry"
    files = [module] if module.is_file() else []
    if (package / "__init__.py").is_file() and not (package / "__init__.py").samefile(registry.__file__):
        files = sorted(package.rglob("*.py"))
    return {
        (Path(plugin.origin).parent / name).relative_to(folder).as_posix(): text
        for plugin in plugin_files([str(file) for file in files])
        for name, text in plugin.sources.items()
    }


class InThisProcess:
    """An InThisProcess runner calls a model that the user passed as a Python callable."""

    def __init__(self, call: Callable[[], Any], name: str) -> None:
        self.name, self._call = name, call

    def run_step(self, pools: PoolSet, step: ModelStep[Finding], kind: str | None = None) -> Finding:
        """Does one step in this process, on the device that the model uses, and returns what it found."""
        from farm.models.model_under_test import ModelUnderTest

        model = ModelUnderTest(self._call, pools.settings, Cache(cache_root(pools.settings.cache)))
        try:
            return model.run_step(step)
        except ModelFailed as failure:
            raise ModelFailed(f"{self.name}: {failure}") from failure.__cause__


Runner = OnSlots | InThisProcess


def runners_for(sources: Sequence[Any], seconds: float) -> list[Runner]:
    """Returns a runner for each model among the sources, so none if they are all command lists."""
    runners: list[Runner] = []
    for number, source in enumerate(sources, 1):
        if callable(source):
            name = getattr(source, "__name__", "")
            runners.append(InThisProcess(source, name if name.isidentifier() else f"call {number}"))
        elif isinstance(source, str | Path) and (model := Model.named(str(source))):
            runners.append(OnSlots(model, seconds))
    if 0 < len(runners) < len(sources):
        raise FarmError(
            "a model can judge only its own cases; tune models and command lists in separate runs"
        )
    return runners
