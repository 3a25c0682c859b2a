"""What a backend is. This file imports no torch, so the coordinator can list backends and their knobs."""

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
    """A compiler failed. The message is its diagnostic, and the process is still fit for other cases."""

    def __init__(self, diagnostic: str, row_status: str = status.ERROR) -> None:
        super().__init__(diagnostic)
        self.status = row_status


@dataclass(frozen=True)
class Program:
    """What a pipeline builds."""

    signature: Signature
    function: Callable[..., Any]
    """The implementation: torch tensors in, a tensor or a tuple out."""
    knobs: Mapping[str, Any] = field(default_factory=dict)
    """A value for every knob in the backend's space, by its bare name."""


class Pipeline(ABC):
    """A backend's way of building for one target. It never depends on a case, so a process makes it once.

    Making one, and each method, may raise `Unsupported` with the reason.
    """

    has_artifacts = True
    """False where `compile` writes nothing, so that there is nothing to cache."""
    is_optional = False
    """True where the function runs as it is, and the artifact only spares it some compiling."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target = target
        self.threads = threads

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that an artifact depends on but the program, target and threads: versions and options, as JSON."""

    @abstractmethod
    def compile(self, program: Program, folder: Path) -> None:
        """Writes the artifact into an empty folder, which may then be moved. Raises `CompileError`."""

    @abstractmethod
    def load(self, program: Program, folder: Path) -> Kernel:
        """Turns an artifact into a kernel, compiling nothing. It must leave the folder as it is."""

    def digest(self, folder: Path) -> str | None:
        """Equal for two artifacts that run the same code, or None if that cannot be told."""
        return None


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A module under `backends/` exposes one as `BACKEND`, and imports torch only when it builds."""

    name: str
    pipeline: Callable[[Target, int], Pipeline]
    """`(target, threads)` to a new pipeline. Callers use `pipeline_for`, which keeps it."""
    packages: tuple[str, ...] = ("torch",)
    """The distributions that it needs. The first one's version is the backend's."""
    install: str = ""
    """The command that installs them, if that is not simply `pip install` with their names."""
    needs_device: bool = False
    """True where building works only on the target itself, so that a CPU slot cannot do it for a GPU."""
    space: Callable[[Signature, Target], Space] = lambda signature, target: {}
    """Its knobs for a case, by bare name. A knob's first value is its default."""

    @property
    def compiles(self) -> bool:
        return getattr(self.pipeline, "has_artifacts", True)

    def version(self) -> str | None:
        """None if a package is missing."""
        try:
            versions = [metadata.version(package) for package in self.packages]
        except metadata.PackageNotFoundError:
            return None
        return versions[0] if versions else "unversioned"

    @property
    def install_hint(self) -> str:
        command = self.install or f"pip install {' '.join(self.packages)}"
        return f"the {self.name} backend is not installed; run: {command}"

    def knobs(self, signature: Signature, target: Target) -> dict[str, tuple[Any, ...]]:
        """`space` under the names that a config uses, `BACKEND.KNOB`, which no implementation's knob can have."""
        return {
            f"{self.name}.{knob}": tuple(values) for knob, values in self.space(signature, target).items()
        }
