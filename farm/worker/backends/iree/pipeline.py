"""IREE's pipeline for one target."""

import hashlib
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from farm.worker.backends.iree.compiler import NotLowered, iree_compile, target_flags
from farm.worker.backends.iree.exporting import exported
from farm.worker.devices.cpu import host_cpu, host_target
from farm.worker.kernel import Kernel
from farm.worker.pipeline import Pipeline, Program
from registry import Target

_BINARY = "module.vmfb"


class Iree(Pipeline):
    def __init__(self, target: Target, threads: int) -> None:
        super().__init__(target, threads)
        self._is_host = target == host_target()
        self.flags = target_flags(target, is_host=self._is_host)

    def identity(self) -> dict[str, Any]:
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        return (
            {
                "iree": metadata.version("iree-base-compiler"),
                "torch": torch.__version__.partition("+")[0],  # its builds for CPUs and GPUs export alike
                "flags": self.flags,
                "exporter": hashlib.sha256(sources).hexdigest()[:12],
            }
            | ({"cpu": host_cpu()} if self._is_host else {})
        )

    def compile(self, program: Program, folder: Path) -> None:
        try:
            self._compile(exported(program), program, folder)
        except NotLowered:
            self._compile(exported(program, decomposed=True), program, folder)

    def _compile(self, mlir: str, program: Program, folder: Path) -> None:
        iree_compile(mlir, [*self.flags, "-o", _BINARY], folder)

    def load(self, program: Program, folder: Path) -> Kernel:
        from farm.worker.backends.iree.runtime import IreeKernel

        return IreeKernel((folder / _BINARY).read_bytes(), program.signature, self.target, self.threads)

    def digest(self, folder: Path) -> str:
        return hashlib.sha256((folder / _BINARY).read_bytes()).hexdigest()[:16]
