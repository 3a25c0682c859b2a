"""This module starts a slot on every device as a run would, and reports what it finds."""

import contextlib
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from farm.core.environment import Environment
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.core.version import build
from farm.engine.pool import SlotPool
from farm.engine.pool_set import PoolSet
from farm.kernels.plugins import plugins_loaded

_POLL_SECONDS = 0.2


@dataclass
class Diagnosis:
    """This holds what `farm doctor` found. Each of the `problems` says what to fix."""

    versions: dict[str, str]
    embedded: bool = False
    nodes: list[dict[str, Any]] = field(default_factory=list)
    slots: list[Environment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def diagnose(settings: Settings) -> Diagnosis:
    """Starts the slots, ends them again, and returns what it found."""
    with examine_cluster(settings) as (diagnosis, _):
        return diagnosis


@contextlib.contextmanager
def examine_cluster(settings: Settings) -> Iterator[tuple[Diagnosis, SlotPool | None]]:
    """Keeps the slots running for the block. There is no pool if the cluster or a plugin could not be used."""
    versions = {"farm": build(), "python": platform.python_version()}
    diagnosis = Diagnosis(versions | {name: metadata.version(name) for name in ("ray", "pyarrow")})
    with contextlib.ExitStack() as cleanup:
        try:
            plugins = cleanup.enter_context(plugins_loaded(settings))
            pool = PoolSet(settings, plugins, cleanup).devices()
            _start_slots_and_diagnose(diagnosis, pool)
        except FarmError as error:
            diagnosis.problems.append(str(error))
            pool = None
        yield diagnosis, pool


def _start_slots_and_diagnose(diagnosis: Diagnosis, pool: SlotPool) -> None:
    deadline = time.monotonic() + pool.settings.wait
    while True:
        pool.scale(pool.fleet.capacity, grow=False)
        if not pool.expects_slots and (pool.environments or time.monotonic() >= deadline):
            break
        list(pool.poll(_POLL_SECONDS))
    diagnosis.embedded, diagnosis.slots = pool.cluster.embedded, pool.environments
    diagnosis.nodes = [
        {"host": node.host, "cpus": node.count("CPU"), "gpus": node.count("GPU"), "kind": node.kind}
        for node in pool.fleet.nodes.values()
    ]
    if not diagnosis.slots:
        diagnosis.problems.append(pool.fleet.why_nothing_fits())
    else:
        diagnosis.problems += [reason for reason in pool.fleet.reasons if "--kind" not in reason]
    if len(torch_versions := {str(slot.torch) for slot in diagnosis.slots}) > 1:
        diagnosis.problems.append(
            f"slots run torch {' and '.join(sorted(torch_versions))}; install one version everywhere"
        )
