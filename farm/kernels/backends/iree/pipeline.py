"""Implements IREE's pipeline."""

import hashlib
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from farm.kernels.backend import Pipeline, Program
from farm.kernels.backends.iree.compiler import iree_compile, ops_not_lowered, target_flags
from farm.kernels.backends.iree.exporting import export_program
from farm.kernels.backends.iree.knobs import sets_tiles
from farm.kernels.backends.iree.tiling import RESUME_FLAG, apply_tiles
from farm.kernels.devices.cpu.device import host_cpu, host_target
from farm.kernels.kernel import Kernel
from registry import Target, Unsupported

_BINARY = "module.vmfb"


class Iree(Pipeline):
    """This pipeline exports a function and compiles it with IREE. It does not need the target device to
    compile.
    """

    def __init__(self, target: Target, threads: int) -> None:
        super().__init__(target, threads)
        self._is_host = target == host_target()
        self.flags = target_flags(target, is_host=self._is_host)

    def identity(self) -> dict[str, Any]:
        sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        return (
            {
                "iree": metadata.version("iree-base-compiler"),
                "torch": torch.__version__.partition("+")[0],  # Its CPU and GPU builds export the same.
                "flags": self.flags,
                "exporter": hashlib.sha256(sources).hexdigest()[:12],
            }
            | ({"cpu": host_cpu()} if self._is_host else {})
        )

    def compile(self, program: Program, folder: Path) -> None:
        if program.knobs.get("data_tiling") and sets_tiles(program.knobs):
            raise Unsupported("with data_tiling, IREE packs the operands into tiles of its own choice")
        mlir, flags = self.source(program)
        if sets_tiles(program.knobs):
            mlir, flags = apply_tiles(mlir, flags, program.knobs).module, (*flags, RESUME_FLAG)
        iree_compile(mlir, [*flags, "-o", _BINARY], folder)

    def source(self, program: Program) -> tuple[str, tuple[str, ...]]:
        """Returns the MLIR and the flags to compile it with.

        An op that IREE lacks is replaced by its decomposition.
        """
        flags = tuple(self.flags)
        if level := program.knobs.get("opt_level"):
            flags += (f"--iree-opt-level={level}",)
        if program.knobs.get("data_tiling"):
            flags += ("--iree-opt-data-tiling",)
        lacking: set[str] = set()
        while True:
            mlir = export_program(program, lacking)
            missing = ops_not_lowered(mlir, flags)
            if not missing:
                return mlir, flags
            if missing <= lacking:
                raise Unsupported(f"IREE cannot lower {', '.join(sorted(missing))}")
            lacking |= missing

    def load(self, program: Program, folder: Path) -> Kernel:
        from farm.kernels.backends.iree.runtime import IreeKernel

        return IreeKernel((folder / _BINARY).read_bytes(), program.signature, self.target, self.threads)

    def digest(self, folder: Path) -> str:
        return hashlib.sha256((folder / _BINARY).read_bytes()).hexdigest()[:16]
