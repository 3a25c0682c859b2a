"""Python imports this at start-up. It changes a module once the program has imported it, and imports none."""

import importlib.abc
import importlib.util
import os
import sys

from tests import rehearsal


def _torch(_):
    from tests.rehearsal import (
        attention,
        blas,
        dnn,
        driver,
        faults,
        generators,
        llm_products,
        memory,
        runtime,
        streams,
        tensors,
    )

    for part in (
        runtime,
        streams,
        faults,
        generators,
        blas,
        dnn,
        llm_products,
        attention,
        tensors,
        driver,
        memory,
    ):
        part.install()


def _triton(_):
    import torch  # noqa: F401  (first, since importing it installs `runtime`)

    from tests.rehearsal import runtime

    runtime.install_triton_driver()


def _inductors_helpers(module):
    module.set_driver_to_gpu = lambda: None


def _rays_nvml(module):
    import pynvml

    for name in ("nvmlInit", "nvmlShutdown", "nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex"):
        setattr(module, name, getattr(pynvml, name))
    module.nvmlDeviceGetName, module.NVMLError = pynvml.nvmlDeviceGetName, pynvml.NVMLError


def _device_files(module):
    module.DEVICE_FILES = {rehearsal.vendor(): os.devnull}


def _sysfs(module):
    module.SYSFS = type(module.SYSFS)(os.environ.get("FARM_REHEARSAL_SYSFS", os.devnull))


_AFTER_IMPORT = {
    "torch": _torch,
    "triton": _triton,
    "torch._inductor.runtime.triton_helpers": _inductors_helpers,
    "ray._private.thirdparty.pynvml": _rays_nvml,
    "farm.host.gpus": _device_files,
    "farm.host.numa": _sysfs,
}


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self):
        self._finding = set()

    def find_spec(self, name, path, target=None):
        if name not in _AFTER_IMPORT or name in self._finding:
            return None
        self._finding.add(name)
        spec = importlib.util.find_spec(name)
        self._finding.discard(name)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), _AFTER_IMPORT[name](module))
        return spec


sys.meta_path.insert(0, _Finder())
