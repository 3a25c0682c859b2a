"""What the coordinator and a slot's supervisor say to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.core.environment import Environment
from farm.core.jobs import Job
from farm.core.settings import Settings
from farm.kernels.plugins import Plugin


@dataclass(frozen=True, kw_only=True)
class SlotSetup:
    settings: Settings
    plugins: Sequence[Plugin]
    device: str
    """The name of a `DeviceType`."""
    cache: str | None
    """None on a cluster, where cached kernels travel with each batch."""
    run: str | None = None
    token: str | None = None
    """With these two, the slot can write to the run by itself."""
    # Known once the slot is placed
    kind: str | None = None
    slots_on_node: int = 1
    cores: int = 1
    # Added by the supervisor
    cpus: Sequence[int] = ()
    memory_limit: int = 0
    folder: str = ""
    stated_variables: Mapping[str, str | None] = field(default_factory=dict)
    """These are the user's values of the variables that the slot has replaced. None means unset."""
    free_device_bytes: int = 0
    """The device had this much memory free when the slot started."""
    device_memory_limit: int | None = None
    uses_device: bool = True
    import_paths: tuple[str, ...] = ()
    """These go to the front of a worker's import path, after torch has been imported."""
    is_plain: bool = False
    """See `Launch`."""


@dataclass(frozen=True)
class SlotReady:
    environment: Environment
    identity: str
    registrations: Sequence[str]


@dataclass(frozen=True)
class SlotRefused:
    reason: str
    stops_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Batch:
    jobs: Sequence[Job]
    number: int | None
    """None for a canary: a job that only tests the slot. Its rows are not stored."""
    suffix: str
    """For the column `job`."""
    seconds: float
    may_write: bool
    kernels: Mapping[str, bytes | None]


@dataclass(kw_only=True)
class BatchReply:
    statuses: list[str] = field(default_factory=list)
    """Of the jobs that ran, which are the batch's first."""
    seconds: float = 0.0
    broken: str | None = None
    """Why the slot cannot go on."""
    part: bytes | None = None
    """The rows, unless the slot has stored them."""
    kernels: Mapping[str, bytes] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    """These are the results of the tasks that measure no case, by the column `job`."""
