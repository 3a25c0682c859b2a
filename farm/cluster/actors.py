"""Nodes, actors and calls, in the few terms that the coordinator needs."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from farm.version import SOURCE_ROOT

KIND_LABEL = "farm/kind"
RAY_VERSION: str = ray.__version__

Call = Any


class SlotLost(Exception):
    """The actor or its node is gone. A case that crashes never causes this."""


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    cpus: int
    gpus: int
    kind: str | None


def nodes() -> list[Node]:
    return [
        Node(
            node["NodeID"],
            node["NodeManagerHostname"],
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get("GPU", 0)),
            node["Labels"].get(KIND_LABEL),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _slot_actor() -> Any:
    # Defined here so that Ray sends its code instead of importing farm, which may be missing or shadowed.
    class FarmSlot:
        def locate(self, unwanted_paths: list[str]) -> dict[str, str]:
            sys.path[:] = [path for path in sys.path if os.path.realpath(path) not in unwanted_paths]
            node = ray.get_runtime_context().get_node_id()
            try:
                from farm.version import build

                return {"node": node, "farm": build()}
            except ImportError:
                return {"node": node, "farm": "not installed"}

        def call(self, method: str, *arguments: Any) -> Any:
            if not hasattr(self, "supervisor"):
                from farm.worker.supervisor import Supervisor

                self.supervisor = Supervisor()
            return getattr(self.supervisor, method)(*arguments)

    return ray.remote(FarmSlot)


class Actors:
    """Makes one actor per slot. One that Ray cannot place yet is demand that an autoscaler sees."""

    def __init__(self, *, gpu: bool, cpus: int) -> None:
        self._class = _slot_actor()
        self._resources = {"num_gpus": 1, "num_cpus": 0} if gpu else {"num_cpus": cpus}

    def spawn(self, avoided_nodes: Collection[str]) -> tuple[Any, Call]:
        """A new actor, and the call that says where it landed and which farm is there."""
        selector = {"ray.io/node-id": f"!in({','.join(avoided_nodes)})"} if avoided_nodes else None
        actor = self._class.options(**self._resources, max_restarts=0, label_selector=selector).remote()
        # Ray puts these on every worker's import path, where a user's registry.py would shadow ours.
        added = {os.path.realpath("."), os.path.dirname(os.path.realpath(sys.argv[0] or "."))}
        return actor, actor.locate.remote(sorted(added - {str(SOURCE_ROOT)}))


def call(actor: Any, method: str, *arguments: Any) -> Call:
    """Calls a method of the actor's `Supervisor`."""
    return actor.call.remote(method, *arguments)


def finished(calls: Sequence[Call], timeout: float, *, at_least: int = 1) -> list[Call]:
    """The calls that are done, as soon as enough are."""
    if not ray.wait(list(calls), num_returns=at_least, timeout=timeout)[0]:
        return []
    return ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]


def result(done: Call) -> Any:
    try:
        return ray.get(done)
    except ray.exceptions.RayTaskError as error:
        raise SlotLost(f"its supervisor failed: {type(error.cause).__name__}: {error.cause}") from None
    except ray.exceptions.RayError as error:
        raise SlotLost(f"its worker or node died ({type(error).__name__})") from None


def kill(actor: Any) -> None:
    ray.kill(actor)
