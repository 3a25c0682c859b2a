"""Defines what a backend is. It does not import torch, so the coordinator can list backends and their knobs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.core import status
from registry import Signature, Target

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel

Space = Mapping[str, Sequence[Any]]


class CompileError(Exception):
    """This is raised when a compiler fails.

    The message is its diagnostic, and the process can still run other cases.
    """

    def __init__(self, diagnostic: str, row_status: str = status.ERROR) -> None:
        super().__init__(diagnostic)
        self.status = row_status


@dataclass(frozen=True)
class Program:
    """A Program is the input of a pipeline: a function, its case and the backend's knobs."""

    signature: Signature
    function: Callable[..., Any]
    """This is the implementation. It takes torch tensors, and returns a tensor or a tuple."""
    knobs: Mapping[str, Any] = field(default_factory=dict)
    """This has a value for every knob in the backend's space. The names have no `BACKEND.` prefix."""


class Pipeline(ABC):
    """A Pipeline compiles and loads one backend's kernels for one target.

    It does not depend on a case, so a process creates it once. The constructor and each method may raise
    `Unsupported` with the reason.
    """

    has_artifacts = True
    """This is false if `compile` writes nothing, so that there is nothing to cache."""
    is_optional = False
    """This is true if the function runs without the artifact, which only saves it some compiling."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target = target
        self.threads = threads

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Returns the versions and options that an artifact depends on, as JSON values.

        The program, the target and the thread count are left out, because the cache key has them already.
        """

    @abstractmethod
    def compile(self, program: Program, folder: Path) -> None:
        """Writes the artifact into an empty folder, which may then be moved. Raises `CompileError`."""

    @abstractmethod
    def load(self, program: Program, folder: Path) -> Kernel:
        """Turns an artifact into a kernel without compiling. It must not change the folder."""

    def digest(self, folder: Path) -> str | None:
        """Returns a digest that is equal for two artifacts that run the same code, or None if that is
        unknown.
        """
        return None


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A Backend describes one way to build kernels, such as a compiler.

    A module under `backends/` exposes one as `BACKEND`, and imports torch only when it builds.
    """

    name: str
    pipeline: Callable[[Target, int], Pipeline]
    """This makes a new pipeline from a target and a thread count.

    Callers use `pipeline_for`, which caches it.
    """
    packages: tuple[str, ...] = ("torch",)
    """The backend needs these distributions. The version of the first one is the backend's version."""
    install: str = ""
    """This command installs the packages. It is empty if `pip install` with their names is enough."""
    needs_device: bool = False
    """This is true if building works only on the target itself, so that a CPU slot cannot build for a GPU."""
    space: Callable[[Signature, Target], Space] = lambda signature, target: {}
    """This returns the backend's knobs for a case, without the `BACKEND.` prefix.

    A knob's first value is its default.
    """

    @property
    def compiles(self) -> bool:
        """Says whether the backend writes artifacts that can be cached."""
        return getattr(self.pipeline, "has_artifacts", True)

    def version(self) -> str | None:
        """Returns the installed version, or None if a package is missing."""
        try:
            versions = [metadata.version(package) for package in self.packages]
        except metadata.PackageNotFoundError:
            return None
        return versions[0] if versions else "unversioned"

    @property
    def install_hint(self) -> str:
        """Returns the message that tells the user how to install the backend."""
        command = self.install or f"pip install {' '.join(self.packages)}"
        return f"the {self.name} backend is not installed; run: {command}"

    def knobs(self, signature: Signature, target: Target) -> dict[str, tuple[Any, ...]]:
        """Returns `space` under the names that a config uses, `BACKEND.KNOB`.

        An implementation's knob cannot have such a name.
        """
        return {
            f"{self.name}.{knob}": tuple(values) for knob, values in self.space(signature, target).items()
        }
