"""Starts a slot on every device as a run would, and reports what it finds."""

import platform
import time
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from farm.cluster.actors import RAY_VERSION
from farm.cluster.connection import connected
from farm.coordinator.pool import Pool, Stage
from farm.errors import FarmError
from farm.plugins import Plugin, plugins_loaded
from farm.settings import Settings
from farm.version import build

_POLL_SECONDS = 0.2


@dataclass
class Diagnosis:
    versions: dict[str, str]
    embedded: bool = False
    nodes: list[dict[str, Any]] = field(default_factory=list)
    slots: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def diagnose(settings: Settings) -> Diagnosis:
    versions = {"farm": build(), "python": platform.python_version(), "ray": RAY_VERSION}
    diagnosis = Diagnosis(versions | {"pyarrow": metadata.version("pyarrow")})
    try:
        with plugins_loaded(settings.plugin) as plugins, connected(settings.address) as embedded:
            diagnosis.embedded = embedded
            _examine_cluster(diagnosis, settings, plugins)
    except FarmError as error:
        diagnosis.problems.append(str(error))
    return diagnosis


def _examine_cluster(diagnosis: Diagnosis, settings: Settings, plugins: list[Plugin]) -> None:
    pool = Pool(settings, plugins, embedded=diagnosis.embedded, admit=lambda identity, environment: None)
    deadline = time.monotonic() + settings.wait
    try:
        while True:
            pool.scale(pool.fleet.capacity, grow=False)
            if not pool.expects_slots and (pool.in_stage(Stage.READY) or time.monotonic() >= deadline):
                break
            list(pool.poll(_POLL_SECONDS))
        nodes = pool.fleet.nodes.values()
        diagnosis.nodes = [{"host": n.host, "cpus": n.cpus, "gpus": n.gpus, "kind": n.kind} for n in nodes]
        diagnosis.slots = [slot.environment for slot in pool.in_stage(Stage.READY)]
        if not diagnosis.slots:
            diagnosis.problems.append(pool.fleet.why_nothing_fits())
        else:
            diagnosis.problems += [reason for reason in pool.fleet.reasons if "--kind" not in reason]
        if len(torches := {slot["torch"] for slot in diagnosis.slots}) > 1:
            diagnosis.problems.append(
                f"slots run torch {' and '.join(sorted(torches))}; install one version everywhere"
            )
    finally:
        pool.close()
