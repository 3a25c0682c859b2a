"""The process that runs a user's model under `torch.compile`, as the user's own program would."""

import importlib.util
import os
import shutil
import sys
import sysconfig
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from farm.core import status, torch_internals
from farm.core.errors import FarmError
from farm.core.rows import Row
from farm.core.torch_internals import tree_leaves
from farm.host.child import Parent
from farm.host.replies import Done, Refused
from farm.inputs.models import Model, NoFactory, call_factory, hiding_farms_registry, model_and_inputs
from farm.kernels.backends.inductor.pipeline import Inductor
from farm.kernels.devices import device_here
from farm.models import compiled_cache as models
from farm.models.compile_requests import BuildModel, CompileRequest, InspectEntry, VerifyModel
from farm.store.cache.cached_kernel import CachedKernel, encode, entry_name
from farm.store.cache.folder import Cache
from farm.store.cache.lookup import DAMAGED, HIT, MISS, UNPROVEN, Miss, find, miss_of, require_entry

_BINARIES = (".so", ".cubin", ".hsaco")


def main() -> None:
    """Answers one request from the parent process."""
    parent = Parent()
    request: CompileRequest = parent.receive()
    cache, folder = Cache(request.cache_root), Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    row: Row = {"status": status.OK, "target": str(device_here("auto")[0])}
    try:
        match request:
            case BuildModel():
                row |= _build(cache, request.model, folder)
            case VerifyModel():
                row |= _verify(cache, request.model, folder)
            case InspectEntry():
                row |= _inspect(cache, request.entry)
    except Miss as miss:
        row |= {"cache": miss.verdict, "message": str(miss)}
    except NoFactory as error:
        parent.send(Refused(str(error)))
        return
    except FarmError as error:
        row |= {"status": status.ERROR, "message": str(error)}
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        trace = traceback.format_tb(error.__traceback__)[-6:]
        row |= {"status": status.ERROR, "message": "\n".join([cause, *trace])}
    parent.send(Done([row]))


def _build(cache: Cache, model: Model, folder: Path) -> Row:
    key_fields, started = _key_fields(model.key), time.perf_counter()
    if entry := cache.models.get(name := entry_name(key_fields)):
        entry.extract(folder)
    compiled = _run_compiled(model, folder)
    seconds = time.perf_counter() - started
    if compiled or not entry:
        shutil.rmtree(folder / "locks", ignore_errors=True)
        cache.models.put(name, encode(str(model), key_fields, folder, seconds))
        entry = cache.models.read(name)
    models.unpack(cache, entry)
    return {"cache": MISS if compiled else HIT, "build_s": seconds}


def _verify(cache: Cache, model: Model, folder: Path) -> Row:
    _check_unpacked(cache, find(cache.models, _key_fields(model.key)))
    shutil.copytree(models.unpacked_folder(cache), folder, dirs_exist_ok=True)
    if cause := _run_compiled(model, folder):
        raise Miss(cause)
    return {"cache": HIT}


def _inspect(cache: Cache, name: str) -> Row:
    entry = require_entry(cache.models, name)
    if entry_name(here := _key_fields(entry.key_fields["key"])) != name:
        raise miss_of(entry.key_fields, here)
    _check_unpacked(cache, entry)
    return {
        "cache": UNPROVEN,
        "message": "it is sound and suits this machine; name the model to prove that it hits",
    }


def _check_unpacked(cache: Cache, entry: CachedKernel) -> None:
    if changed := models.files_not_unpacked(cache, entry):
        raise Miss(f"{models.unpacked_folder(cache) / changed[0]} is missing or has changed", DAMAGED)


def _key_fields(key: str) -> dict[str, Any]:
    target, threads = device_here("auto")[0], torch.get_num_threads()
    # Inductor names a C++ library by its whole command line, which holds these.
    paths = {
        "torch's folder": str(Path(torch.__file__).parent),
        "Python's headers": sysconfig.get_path("include"),
    }
    return {
        **dict.fromkeys(("implementation", "code", "backend_code")),
        "key": key,
        "backend": models.BACKEND,
        "config": {},
        "knobs": {},
        "target": str(target),
        "threads": threads,
        "compiler": Inductor(target, threads).identity() | (paths if target.kind == "cpu" else {}),
    }


def _run_compiled(model: Model, folder: Path) -> str | None:
    """Runs the model under `torch.compile`. Returns why something had to be compiled, or None if nothing had to."""

    def binaries() -> set[Path]:
        return {path for path in folder.rglob("*") if path.suffix in _BINARIES}

    before = binaries()
    with hiding_farms_registry():
        if (made := call_factory(model, lambda: _import_from_disk(model.file))) is not None:
            _call_in_every_mode(*model_and_inputs(made))
    counters = torch_internals.dynamo_counters["inductor"]
    graphs = {outcome: counters[f"fxgraph_cache_{outcome}"] for outcome in ("hit", "miss", "bypass")}
    if not any(graphs.values()):
        raise FarmError(f"Inductor was given no graph; {model.factory} should return (model, inputs)")
    if graphs["miss"]:
        return "torch.compile met a new graph: the model, its inputs or a setting of torch has changed"
    return (
        "its graphs were found, but the compiler or its flags have changed" if binaries() - before else None
    )


def _import_from_disk(file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("farm_model", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _call_in_every_mode(model: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
    """Calls the model with gradients, without them, and in inference mode.

    Each mode has graphs of its own, and the user's program may use any of them.
    """
    compiled = model if torch_internals.is_compiled(model) else torch.compile(model)
    outputs = tree_leaves(compiled(*arguments, **keywords))
    outputs = [output for output in outputs if getattr(output, "requires_grad", False)]
    if outputs and getattr(model, "training", True):
        torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            compiled(*arguments, **keywords)


if __name__ == "__main__":
    main()
