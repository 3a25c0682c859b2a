"""Where a model runs: one from a file on the farm's slots, and a callable in the program that has it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from farm.core.errors import FarmError
from farm.core.jobs import Job, Launch
from farm.core.records import as_record
from farm.core.status import OK
from farm.engine.pool_set import PoolSet
from farm.engine.unstored_jobs import collect_value
from farm.inputs.models import Model
from farm.kernels.plugins import plugin_files
from farm.models.findings import ModelFailed, RunModel
from farm.store.cache.folder import Cache, cache_root
from farm.store.database.entry import Entry

Finding = TypeVar("Finding")

_processes = itertools.count(1 << 20)  # generations that no search reaches


class OnSlots:
    def __init__(self, model: Model, seconds: float) -> None:
        self.name, self._model, self._seconds = str(model), model, seconds
        (source,) = plugin_files([model.file])
        self._source = replace(source, origin=str(Path(model.file).absolute()))

    def ask(
        self,
        pools: PoolSet,
        step: str,
        finding: type[Finding],
        entries: Sequence[Entry] | None = None,
        kind: str | None = None,
    ) -> Finding:
        """Each step has a fresh process, and the farm to itself: a neighbour would share the memory's bandwidth."""
        keys = tuple(each.key for each in entries or ())
        job = Job(
            id=step,
            task=RunModel(
                source=self._source,
                factory=self._model.factory,
                step=step,
                entries=entries,
                keys=keys,
                seconds=self._seconds,
            ),
            generation=next(_processes),
            launch=Launch(is_plain=True, is_alone=True),
            kind=kind,
        )
        row, value = collect_value(pools.devices(), job)
        if row["status"] != OK:
            raise ModelFailed(f"{self.name}: {row['message']}")
        return as_record(finding, value, self.name)


class InThisProcess:
    def __init__(self, call: Callable[[], Any], name: str) -> None:
        self.name, self._call = name, call

    def ask(
        self,
        pools: PoolSet,
        step: str,
        finding: type[Finding],
        entries: Sequence[Entry] | None = None,
        kind: str | None = None,
    ) -> Finding:
        from farm.models.model_under_test import ModelUnderTest

        subject = ModelUnderTest(self._call, pools.settings, Cache(cache_root(pools.settings.cache)))
        try:
            return getattr(subject, step)(*[entries] * (entries is not None))
        except ModelFailed as failure:
            raise ModelFailed(f"{self.name}: {failure}") from failure.__cause__


Runner = OnSlots | InThisProcess


def runners_for(sources: Sequence[Any], seconds: float) -> list[Runner]:
    """Empty if all are command lists."""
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
