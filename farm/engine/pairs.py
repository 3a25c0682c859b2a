"""The task of measuring one case on two sides, in a pair of processes that take turns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.jobs import CaseJob, Launch, Winner
from farm.core.tasks import Task
from farm.kernels.plugins import Plugin

CANNOT_START = "cannot start"
"""Begins the message of a row whose side is at fault, whatever the case."""


@dataclass(frozen=True)
class SideCode:
    """What a side's process runs."""

    launch: Launch
    plugins: tuple[Plugin, ...]
    paths: tuple[str, ...] = ()
    """Go to the front of the import path, after torch is imported."""


@dataclass(frozen=True)
class SideKernel:
    role: str
    code: SideCode
    candidate: Candidate
    winners: Mapping[Place, Winner | None] | None

    def job(self, shared: CaseJob, here: Place) -> CaseJob:
        return replace(shared, role=self.role, candidate=self.candidate, winners=self.winners).on(here)


@dataclass(frozen=True, kw_only=True)
class Pair(Task):
    uses_device: ClassVar[bool] = False
    base: SideKernel
    new: SideKernel
    wave: str
    """The jobs of one wave share their two processes. Another wave gets fresh ones."""
