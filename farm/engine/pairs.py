"""Defines the task that measures one case on two sides, in a pair of processes that take turns."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from farm.core.bundles import Bundle
from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.jobs import CaseJob, FailedBuilds, Launch, Winner
from farm.core.settings import Settings
from farm.core.tasks import Compile, Task
from farm.core.trials import BASE, NEW
from farm.host.side_tree import SideTree
from farm.kernels.plugin_sources import Plugin

CANNOT_START = "cannot start"
"""A row's message begins with this if the fault is in the side and not in the case."""
WRONG_CODE = "it would not measure its own code"
"""A row's message holds this if the side is refused for what it has loaded. No verdict may then be given."""


@dataclass(frozen=True, kw_only=True)
class TreeFiles:
    """A TreeFiles holds what a node needs to run a side's tree from a copy. All paths are the coordinator's."""

    working: Bundle
    checkout: Bundle | None
    current_folder: str
    import_folders: tuple[str, ...]
    """These working folders are on the coordinator's import path, as after an editable install."""
    library_folders: tuple[str, ...]
    """The tree's libraries have these absolute folders in their RPATH."""
    bound_libraries: dict[str, str]
    """Each of these libraries needs another of the tree by its absolute path, so the tree cannot be moved."""
    # `SideTree` explains the remaining fields.
    lacking: tuple[str, ...]
    editable: dict[str, str]
    installed: dict[str, str]


@dataclass(frozen=True)
class SideCode:
    """A SideCode says how to launch one side's process, and which code it loads."""

    launch: Launch
    plugins: tuple[Plugin, ...]
    tree: SideTree | None = None
    """If the sides are revisions, the repository's code must come from here."""
    files: TreeFiles | None = None
    """On a cluster, this lets the tree travel."""
    bundles: tuple[Bundle, ...] = ()
    """These are the files that the side's variables name."""


@dataclass(frozen=True)
class SideKernel:
    """A SideKernel describes the kernel that one side of a pair measures."""

    role: str
    code: SideCode
    candidate: Candidate
    winners: Mapping[Place, Winner | None] | None
    failed_builds: FailedBuilds = field(default_factory=dict)

    def job(self, shared: CaseJob, here: Place) -> CaseJob:
        """Returns this side's version of the job that both sides share."""
        own = replace(shared, role=self.role, candidate=self.candidate, winners=self.winners)
        return replace(own, failed_builds=self.failed_builds).on(here)


@dataclass(frozen=True, kw_only=True)
class Pair(Task):
    """A Pair task measures a case with the base kernel and the new kernel, in turns."""

    uses_device: ClassVar[bool] = False
    base: SideKernel
    new: SideKernel
    wave: str
    """The jobs of one wave share their two processes. Another wave gets fresh ones."""

    def with_side(self, side: SideKernel) -> "Pair":
        """Returns the pair with this side in the place of the one that has its role."""
        return replace(self, base=side) if side.role == BASE else replace(self, new=side)

    def needed_bundles(self) -> tuple[Bundle, ...]:
        """Returns the trees of both sides, and their plugins' files."""
        codes = (self.base.code, self.new.code)
        trees = (own for code in codes if code.files for own in (code.files.working, code.files.checkout))
        of_plugins = (bundle for code in codes for plugin in code.plugins for bundle in plugin.bundles)
        return (
            *filter(None, trees),
            *of_plugins,
            *self.bundles,
            *(own for code in codes for own in code.bundles),
        )


@dataclass(frozen=True, kw_only=True)
class CompileSide(Task):
    """This task has one side of a pair compile the job's candidate, in a process with that side's own code."""

    uses_device: ClassVar[bool] = False
    pair: Pair
    role: str
    compile: Compile

    def needed_bundles(self) -> tuple[Bundle, ...]:
        """Returns the files of the pair."""
        return self.pair.needed_bundles()


def missing_interpreter(settings: Settings) -> str | None:
    """Returns why this node cannot run the `python=` of a side, or None if it can."""
    for role in (BASE, NEW):
        for key, _, program in (word.partition("=") for word in getattr(settings, role)):
            if key == "python" and not find_interpreter(program):
                return f"it lacks python={program} of the {role} side; a Python environment does not travel"
    return None


def find_interpreter(stated: str) -> str | None:
    """Returns the absolute path of a program, or of the Python in an environment's folder.

    A link is not followed, because it would lead out of the environment.
    """
    path = os.path.expanduser(stated)
    program = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    return program and os.path.abspath(program)
