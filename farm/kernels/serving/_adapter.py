"""Defines what an adapter provides, and imports its serving engine."""

import abc
import contextlib
import importlib
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from farm.host.file_watch import note_library_files, unwatched
from farm.host.gpus import CUDA_VISIBLE
from farm.kernels.serving._calling import launched_knobs
from farm.kernels.serving._spaces import TILES
from registry import Target, Unsupported
from registry.implementation_record import Config, Space
from registry.problems.case import ProblemCase

MOE, PRODUCT = "routed_moe", "scaled_mm"

_NO_USAGE_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class Adapter(abc.ABC):
    """An Adapter calls one serving engine's kernels.

    `space`, `knobs`, `is_whole` and `version` work without the serving engine.
    """

    name: str
    """This names the serving engine's package, and its implementations."""
    title: str
    tested_versions: tuple[str, ...]
    private_names: Mapping[str, tuple[str, Sequence[str]]]
    """For each attribute of `modules`, this has the module's name, and the names that it must have."""
    product_kernel: str
    """This names the Triton kernel in `modules.product`."""
    moe_loader: str
    """This names the attribute of `modules` whose folder has the shipped files of the MoE."""
    variables: Mapping[str, str] = {}
    """These environment variables are set before the serving engine is imported."""

    _modules: SimpleNamespace | None = None

    @abc.abstractmethod
    def space(self, op: str, kind: str, case: ProblemCase | None = None) -> Space:
        """Returns the values to search on a kind of target. Without a case, it has every knob of the op."""

    @abc.abstractmethod
    def device_name(self) -> str:
        """Returns this process's device, as the names of the serving engine's files spell it."""

    @abc.abstractmethod
    def present_config(self, case: ProblemCase) -> dict[str, Any]:
        """Returns the knobs that the serving engine would use for the case on this process's device."""

    @abc.abstractmethod
    def build(self, case: ProblemCase, target: Target, config: Config) -> Callable[..., Any]:
        """Returns a function of the arguments of the op's reference, which runs the kernel in this config."""

    @abc.abstractmethod
    def compiling_for(self, target: Target) -> contextlib.AbstractContextManager[object]:
        """In this block, a call on CPU tensors skips the native steps, and launches the target's variant."""

    @abc.abstractmethod
    def knobs(self, op: str, kind: str) -> set[str]:
        """Returns the keys that a config may have on a kind of target, which include those that are never searched."""

    def is_whole(self, case: ProblemCase, config: Config) -> bool:
        """Says whether the config has every key that a file must have."""
        return config.keys() >= {*TILES}

    def shipped_folders(self) -> dict[str, Path]:
        """Returns the folder of the shipped files of each kernel, `moe` and `block_fp8`."""
        modules = {"moe": getattr(self.modules, self.moe_loader), "block_fp8": self.modules.product}
        return {
            kernel: Path(module.__file__).resolve().parent / "configs" for kernel, module in modules.items()
        }

    def version(self) -> str | None:
        """Returns the installed version, or None if there is none. It does not import the serving engine."""
        try:
            return metadata.version(self.name)
        except metadata.PackageNotFoundError:
            return "of an unknown version" if importlib.util.find_spec(self.name) else None

    @property
    def modules(self) -> SimpleNamespace:
        """These are the modules of `private_names`. The first use imports them, and may raise `Unsupported`."""
        if self._modules is None:
            with unwatched():
                self._modules = self.load()
            note_library_files(self._identifying_files(self._modules))
        return self._modules

    def load(self) -> SimpleNamespace:
        """Imports the serving engine with its usage reports off, and checks its private names."""
        if self.version() is None:
            raise Unsupported(
                f"{self.title} is not installed; run farm in the Python environment of the server"
            )
        import torch

        os.environ.update({**self.variables, **_NO_USAGE_REPORTS})
        if not torch.cuda.is_available():  # Otherwise, vLLM makes plain functions of its Triton kernels.
            os.environ[CUDA_VISIBLE] = ""
        found = SimpleNamespace()
        for short, (path, names) in self.private_names.items():
            try:
                module = importlib.import_module(path)
            except Exception as error:
                raise self.misfit(f"importing {path} raised {type(error).__name__}: {error}") from None
            if missing := [name for name in names if not hasattr(module, name)]:
                raise self.misfit(f"{path} has no {', '.join(missing)}")
            setattr(found, short, module)
        return found

    def product_knobs(self, call: Callable[..., Any], case: ProblemCase) -> dict[str, Any]:
        """Returns the knobs with which `call` launches the product's kernel."""
        try:
            return launched_knobs(self.modules.product, self.product_kernel, call, case)
        except TypeError as error:
            raise self.misfit(str(error)) from None

    def misfit(self, reason: str) -> Unsupported:
        """Returns the error for a version whose private interface is not the expected one."""
        tested = ", ".join(self.tested_versions)
        return Unsupported(
            f"farm cannot use {self.title} {self.version()}: {reason}. It was tested with {self.title} {tested}"
        )

    def _identifying_files(self, modules: SimpleNamespace) -> list[str]:
        """Returns the kernels' sources and the file of the version, so that a row shows an edit or an upgrade."""
        package = Path(importlib.import_module(self.name).__file__ or "").parent
        files = [module.__file__ for module in vars(modules).values() if module.__file__]
        return [*files, *map(str, package.glob("*version.py"))]
