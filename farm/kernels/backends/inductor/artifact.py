"""Names the files of an Inductor artifact, and loads them as a function."""

import contextlib
import functools
import importlib.util
import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from farm.core import torch_internals
from farm.kernels.backends.inductor.wrapper import DEVICE_INDEX

WRAPPER = "wrapper.py"
WIRING = "wiring.json"
TENSORS = "tensors.pt"
TRITON = "triton"
"""For a GPU, this folder holds Triton's binaries and the launch settings that Inductor chose for them."""

_libraries: dict[str, Callable[..., Any]] = {}  # A library is never unloaded, so each is loaded once.


def load_function(folder: Path) -> Callable[..., tuple[Tensor, ...]]:
    """Returns the artifact's function.

    A GPU function runs on the GPU that holds its inputs. The current GPU loads the kernels now, and any other
    GPU loads them on its first call.
    """
    if not (folder / TRITON).exists():
        return load_wrapper(folder)
    on_gpu = functools.cache(functools.partial(_load_on_gpu, folder))
    on_gpu(torch.cuda.current_device())
    return lambda *inputs: on_gpu(inputs[0].get_device())(*inputs)


def _load_on_gpu(folder: Path, index: int) -> Callable[..., tuple[Tensor, ...]]:
    hints = torch_internals.inductor_hints
    scratch = Path(tempfile.mkdtemp(prefix="farm-triton-", dir=folder.parent))  # Triton writes as it loads.
    shutil.copytree(folder / TRITON, scratch, dirs_exist_ok=True)
    _repoint_groups(scratch)

    class OnThisGpu(hints.DeviceProperties):  # type: ignore[name-defined]
        """This class replaces the GPU's index, which is written in each kernel's source.

        The source itself cannot be changed, because the launch settings are looked up by its text.
        """

        def __new__(cls, *args: Any, **fields: Any) -> Any:
            return original(*args, **fields)._replace(index=index)

    original = hints.DeviceProperties
    with (
        caching_in(scratch),
        mock.patch.object(hints, "DeviceProperties", OnThisGpu),
        torch.cuda.device(index),
    ):
        function = load_wrapper(folder, index)
    weakref.finalize(function, shutil.rmtree, scratch, ignore_errors=True)
    return function


def load_wrapper(folder: Path, gpu: int = 0) -> Callable[..., tuple[Tensor, ...]]:
    """Runs the wrapper module, and returns a function that passes it the right tensors in the right order."""
    wiring = json.loads((folder / WIRING).read_text())
    held, constants = [], {}
    if (folder / TENSORS).exists():
        held, constants = torch.load(folder / TENSORS, {"cuda:0": f"cuda:{gpu}"}, weights_only=True)
    namespace = {"__name__": "inductor_wrapper", "load_library": functools.partial(_library, folder)}
    namespace[DEVICE_INDEX] = gpu
    exec(compile((folder / WRAPPER).read_bytes(), WRAPPER, "exec"), namespace)
    namespace |= constants
    call: Any = namespace["call"]
    arguments, results = wiring["arguments"], wiring["results"]

    def function(*inputs: Tensor) -> tuple[Tensor, ...]:
        known = [*inputs, *held]
        known += call([known[index] for index in arguments])
        return tuple([known[index] for index in results])

    return function


@contextlib.contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    """Makes Inductor and Triton compile in this process and cache in this folder, starting with empty caches."""
    places = {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TRITON_CACHE_DIR": str(folder / "binaries")}
    with mock.patch.dict(os.environ, places), torch_internals.inductor_config.patch(compile_threads=1):
        torch_internals.clear_inductor_caches()
        yield


def _repoint_groups(folder: Path) -> None:
    """Updates the absolute paths in Triton's lists of files.

    Triton would otherwise compile a moved kernel again.
    """
    for group in folder.rglob("__grp__*.json"):
        names = json.loads(group.read_text())["child_paths"]
        group.write_text(json.dumps({"child_paths": {name: str(group.parent / name) for name in names}}))


def _library(folder: Path, name: str) -> Callable[..., Any]:
    """Loads a C++ kernel, once per name. That is safe because the name is a digest of its source and flags."""
    if name not in _libraries:
        # This is how Inductor's libraries find torch without linking to it.
        os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(torch_internals.data_pointer_function)
        spec = importlib.util.spec_from_file_location(f"{name.partition('.')[0]}.kernel", folder / name)
        assert spec is not None
        _libraries[name] = importlib.util.module_from_spec(spec).kernel
    return _libraries[name]
