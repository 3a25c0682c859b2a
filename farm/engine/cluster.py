"""What the engine needs of a cluster. `ray/` provides it, and tests put a plain one in its place."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

Call = Any


class SlotLost(Exception):
    """The actor or its node is gone. A case that crashes never causes this."""


@dataclass(frozen=True)
class Node:
    id: str
    host: str
    resources: Mapping[str, int]
    """By Ray's names, such as CPU and GPU."""
    kind: str | None

    def count(self, resource: str) -> int:
        return self.resources.get(resource, 0)


class Cluster(Protocol):
    embedded: bool
    """It is private to this command, and can never gain a node."""

    def nodes(self) -> list[Node]: ...

    def spawn(self, resources: Mapping[str, int], avoided_nodes: Collection[str]) -> tuple[Any, Call]:
        """A new actor, and a call that gives the id of its node and the version of farm there."""

    def call(self, actor: Any, method: str, *arguments: Any) -> Call:
        """Calls a method of the actor's `Supervisor`."""

    def finished(self, calls: Sequence[Call], timeout: float, *, at_least: int = 1) -> list[Call]:
        """The calls that are done, as soon as enough are."""

    def result(self, done: Call) -> Any:
        """Raises `SlotLost`."""

    def kill(self, actor: Any) -> None: ...


Connect = Callable[[str | None], AbstractContextManager[Cluster]]
"""Takes --address."""
