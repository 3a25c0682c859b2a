"""Defines the messages between the coordinator and a slot's supervisor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.core.bundles import Bundle
from farm.core.environment import Environment
from farm.core.jobs import Job
from farm.core.settings import Settings
from farm.engine.shipping.build_store import BuildSource
from farm.engine.shipping.expectations import Expectations
from farm.engine.shipping.listing import Stamp, this_machine
from farm.engine.shipping.source import FileSource
from farm.engine.shipping.variables import named_folders
from farm.host.side_tree import SideTree
from farm.kernels.plugin_sources import Plugin


@dataclass(frozen=True)
class Travel:
    """A Travel holds what a slot of a cluster needs to work as if it were on the coordinator's machine."""

    files: FileSource
    bundles: Sequence[Bundle]
    """These files reach the node before the first worker starts."""
    working_folder: str
    variables: Mapping[str, str | None]
    """These replace the node's own. None unsets one."""
    expectations: Expectations
    machine: str
    named_folders: Mapping[str, Stamp]
    """The variables name these folders of the coordinator's machine."""
    builds: BuildSource

    def bundles_for_this_node(self) -> list[Bundle]:
        """Leaves out a variable's folder if this node sees that very folder, since a plugin may write to it."""
        here = (
            named_folders({path: path for path in self.named_folders})
            if self.machine == this_machine()
            else {}
        )
        shared = {(path,) for path, stamp in here.items() if stamp == self.named_folders[path]}
        return [bundle for bundle in self.bundles if bundle.paths not in shared]


@dataclass(frozen=True, kw_only=True)
class SlotSetup:
    """A SlotSetup holds everything that a slot needs to start its workers."""

    settings: Settings
    plugins: Sequence[Plugin]
    device: str
    """This is the name of a `DeviceType`."""
    cache: str | None
    """This is the cache folder. It is None on a cluster, where cached kernels travel with each batch."""
    run: str | None = None
    token: str | None = None
    """With `run` and `token`, the slot can write to the run by itself."""
    travel: Travel | None = None
    """This is None on a private Ray, whose slots share the coordinator's files and variables, and in a worker."""
    # The pool sets these fields once the slot is placed on a node.
    kind: str | None = None
    slots_on_node: int = 1
    cores: int = 1
    needs_whole_cores: bool = False
    """If this is true, the slot does not start on a core that another slot uses, even as its second hyperthread."""
    # The supervisor sets the remaining fields.
    cpus: Sequence[int] = ()
    memory_limit: int = 0
    folder: str = ""
    stated_variables: Mapping[str, str | None] = field(default_factory=dict)
    """These are the user's values of the variables that the slot has replaced. None means unset."""
    free_device_bytes: int = 0
    """The device had this much memory free when the slot started."""
    device_memory_limit: int | None = None
    uses_device: bool = True
    tree: SideTree | None = None
    """A side of a pair takes the repository's code from here."""
    is_plain: bool = False
    """See `Launch`."""


@dataclass(frozen=True)
class SlotReady:
    """A slot replies with SlotReady when it has started and can take jobs."""

    environment: Environment
    identity: str
    registrations: Sequence[str]
    warnings: Sequence[str] = ()
    """These say how the node differs from the coordinator, in ways that need not stop it."""


@dataclass(frozen=True)
class SlotRefused:
    """A slot replies with SlotRefused when it cannot be used."""

    reason: str
    stops_run: bool = False
    may_retry: bool = False
    """This is true if the slot can start once other work has ended."""


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A Batch holds jobs that one slot runs in order."""

    jobs: Sequence[Job]
    number: int | None
    """The number is None for a canary, which is a job that only tests the slot. Its rows are not stored."""
    suffix: str
    """The suffix is added to each job's id in the column `job`."""
    seconds: float
    may_write: bool
    kernels: Mapping[str, bytes | None]


@dataclass(kw_only=True)
class BatchReply:
    """A BatchReply tells the coordinator what happened to the jobs of a batch."""

    statuses: list[str] = field(default_factory=list)
    """There is one status for each job that ran. Those jobs are the first ones of the batch."""
    seconds: float = 0.0
    broken: str | None = None
    """If the slot cannot continue, this says why."""
    part: bytes | None = None
    """This holds the encoded rows, unless the slot has stored them itself."""
    row_count: int = 0
    """The batch's part has this many rows, whoever stores it."""
    kernels: Mapping[str, bytes] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """These are the results of the tasks that measure no case, by the column `job`."""
