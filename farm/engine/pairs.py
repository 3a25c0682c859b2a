"""Defines the task that measures one case on two sides, in a pair of processes that take turns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.jobs import CaseJob, Launch, Winner
from farm.core.tasks import Task
from farm.host.side_tree import SideTree
from farm.kernels.plugins import Plugin

CANNOT_START = "cannot start"
"""A row's message begins with this if the fault is in the side and not in the case."""
WRONG_CODE = "it would not measure its own code"
"""A row's message holds this if the side is refused for what it has loaded. No verdict may then be given."""


@dataclass(frozen=True)
class SideCode:
    """A SideCode says how to launch one side's process, and which code it loads."""

    launch: Launch
    plugins: tuple[Plugin, ...]
    tree: SideTree | None = None
    """If the sides are revisions, the repository's code must come from here."""


@dataclass(frozen=True)
class SideKernel:
    """A SideKernel describes the kernel that one side of a pair measures."""

    role: str
    code: SideCode
    candidate: Candidate
    winners: Mapping[Place, Winner | None] | None

    def job(self, shared: CaseJob, here: Place) -> CaseJob:
        """Returns this side's version of the job that both sides share."""
        return replace(shared, role=self.role, candidate=self.candidate, winners=self.winners).on(here)


@dataclass(frozen=True, kw_only=True)
class Pair(Task):
    """A Pair task measures a case with the base kernel and the new kernel, in turns."""

    uses_device: ClassVar[bool] = False
    base: SideKernel
    new: SideKernel
    wave: str
    """The jobs of one wave share their two processes. Another wave gets fresh ones."""
