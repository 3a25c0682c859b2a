"""Declares the backend for PyTorch's eager mode, in which the function runs as it is."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.kernels.backend import Backend, Pipeline, Program

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel


class Eager(Pipeline):
    """This pipeline compiles nothing."""

    has_artifacts = False

    def identity(self) -> dict[str, Any]:
        return {"torch": BACKEND.version()}

    def compile(self, program: Program, folder: Path) -> None:
        pass

    def load(self, program: Program, folder: Path) -> Kernel:
        from farm.kernels.kernel import Kernel

        return Kernel(program.function)


BACKEND = Backend(name="eager", pipeline=Eager, needs_device=True)
