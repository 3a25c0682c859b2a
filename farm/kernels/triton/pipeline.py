"""Compiles an eager function's Triton kernels for a GPU, on any machine."""

import hashlib
import json
from pathlib import Path
from typing import Any

import triton

from farm.kernels.backend import CompileError, Pipeline, Program
from farm.kernels.kernel import Kernel
from farm.kernels.triton.steering import SeenKernels, watch_kernels
from farm.kernels.triton.stub_driver import stand_in_inputs, use_stub_driver
from registry import Target, Unsupported

_LAUNCHES = "launches"


class Precompiled(Pipeline):
    """This pipeline's artifact is what Triton put into its own cache. Without it, the first call compiles."""

    is_optional = True

    def __init__(self, target: Target, threads: int, own_config: str) -> None:
        """`own_config` has the implementation's other knobs, which may change what it does around its kernels."""
        super().__init__(target, threads)
        self._own_config = own_config

    def identity(self) -> dict[str, Any]:
        return {"triton": triton.__version__}

    def compile(self, program: Program, folder: Path) -> None:
        if triton.knobs.runtime.interpret:
            return
        # The stub cannot time anything, so the call stops at a kernel that has no chosen config.
        unchosen = SeenKernels(lambda _: None, stops_at_new=True)
        with use_stub_driver(self.target) as stub, triton.knobs.cache.scope(), watch_kernels(unchosen):
            triton.knobs.cache.dir = str(folder)
            try:
                program.function(*stand_in_inputs(program.signature))
            except (triton.CompilationError, triton.runtime.errors.PTXASError) as error:
                raise CompileError(str(error)) from None
            except Exception as error:
                if isinstance(error, Unsupported) and isinstance(error.__context__, triton.OutOfResources):
                    raise
                return  # The function needs a real GPU, or real values.
        (folder / _LAUNCHES).write_text("\n".join([self._own_config, *stub.launches]))

    def load(self, program: Program, folder: Path) -> Kernel:
        from triton.runtime.cache import FileCacheManager

        for group in folder.glob("*/__grp__*"):
            cache = FileCacheManager(group.parent.name)
            if not cache.get_group(name := group.name.removeprefix("__grp__")):
                files = json.loads(group.read_text())["child_paths"]
                cache.put_group(
                    name, {file: cache.put((group.parent / file).read_bytes(), file) for file in files}
                )
        return Kernel(program.function)

    def digest(self, folder: Path) -> str | None:
        launches = folder / _LAUNCHES
        return hashlib.sha256(launches.read_bytes()).hexdigest()[:16] if launches.exists() else None
