"""Caches whole models, for a program that calls `torch.compile` itself.

A model's entry holds the files that Inductor wrote for it. They are also unpacked into one folder for all models,
which the program uses as Inductor's own cache.
"""

import contextlib
import os
import re
import tempfile
from pathlib import Path

from farm.core.errors import FarmError, log
from farm.host.process import ChildProcess
from farm.host.replies import Done, Refused
from farm.inputs.models import Model
from farm.models.compile_requests import BuildModel, CompileRequest, InspectEntry, VerifyModel
from farm.store.cache.cached_kernel import CachedKernel, Damaged
from farm.store.cache.findings import Finding
from farm.store.cache.folder import Cache
from farm.store.cache.lookup import Miss, require_entry

BACKEND = "torch-compile"


def unpacked_folder(cache: Cache) -> Path:
    """Returns the folder that a program uses as Inductor's cache."""
    return cache.root / "torch"


def unpack(cache: Cache, entry: CachedKernel) -> None:
    """Writes a model's files into the unpacked folder."""
    for name in files_not_unpacked(cache, entry):
        cache.write(unpacked_folder(cache) / name, entry.files[name])


def files_not_unpacked(cache: Cache, entry: CachedKernel) -> list[str]:
    """Returns the names of the entry's files that are missing from the unpacked folder, or changed there."""
    paths = {name: unpacked_folder(cache) / name for name in entry.files}
    return [
        name for name, path in paths.items() if not path.is_file() or path.read_bytes() != entry.files[name]
    ]


def remove_model(cache: Cache, name: str) -> None:
    """Deletes a model's entry, and those of its unpacked files that are unchanged and that no other model has.

    Any other file in the unpacked folder stays, because farm did not write it.
    """
    try:
        entry = cache.models.read(name)
        unchanged = entry.files.keys() - set(files_not_unpacked(cache, entry))
    except Damaged:
        unchanged = set()
    cache.models.remove(name)
    others, root = list(_entries(cache)), unpacked_folder(cache)
    if not others:  # Inductor leaves an empty lock file for each kernel that a program has loaded.
        unchanged |= {
            str(lock.relative_to(root)) for lock in root.glob("locks/*.lock") if not lock.stat().st_size
        }
    for file in unchanged.difference(*(other.files for other in others)):
        with contextlib.suppress(OSError):
            (unpacked_folder(cache) / file).unlink()
            for folder in Path(file).parents:  # This stops at the first folder that is not empty.
                (unpacked_folder(cache) / folder).rmdir()


def program_environment(cache: Cache) -> dict[str, str]:
    """Returns the variables that a program must set to find its models here, or none if the cache has no model."""
    wanted = [_environment_of(entry) for entry in _entries(cache)]
    if not wanted:
        return {}
    shared = {
        name: value
        for name, value in wanted[0].items()
        if all(variables.get(name) == value for variables in wanted)
    }
    return _inductor_settings(unpacked_folder(cache)) | shared


def build_model(cache: Cache, model: Model, threads: int | None, seconds: float) -> Finding:
    """Compiles a model into the cache, in a fresh process."""
    log.info("compiling %s", model)
    return _ask_fresh_process(
        BuildModel(cache.root, model), _thread_setting(threads), seconds, model.file, str(model)
    )


def verify_model(cache: Cache, model: Model, threads: int | None, seconds: float) -> Finding:
    """Tests that a model compiles nothing. It runs with the settings that farm prints, on a copy of the folder."""
    settings = program_environment(cache) | _thread_setting(threads)
    return _ask_fresh_process(VerifyModel(cache.root, model), settings, seconds, model.file, str(model))


def inspect_model(cache: Cache, name: str, seconds: float) -> Finding:
    """Tests whether a model's entry is sound and suits this machine.

    This runs none of the user's code, because a path that is stored in a cache may lead anywhere on this machine.
    """
    file = str(cache.models.path(name))
    try:
        entry = require_entry(cache.models, name)
    except Miss as miss:
        return Finding.damaged(BACKEND, file, miss)
    return _ask_fresh_process(
        InspectEntry(cache.root, name), _environment_of(entry), seconds, file, entry.command
    )


def _entries(cache: Cache) -> list[CachedKernel]:
    entries = []
    for name in cache.models.names():
        with contextlib.suppress(Damaged):
            entries.append(cache.models.read(name))
    return entries


def _inductor_settings(folder: Path) -> dict[str, str]:
    # A precompiled header lives outside the cache, so every other machine would compile it again.
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}


def _environment_of(entry: CachedKernel) -> dict[str, str]:
    options = entry.key_fields["compiler"].get("options", {})
    return _thread_setting(entry.key_fields["threads"]) | {
        name: str(value) for name, value in options.items() if re.fullmatch("TORCHINDUCTOR_[A-Z0-9_]+", name)
    }


def _thread_setting(threads: int | None) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) if threads else {}


def _ask_fresh_process(
    request: CompileRequest, settings: dict[str, str], seconds: float, file: str, command: str
) -> Finding:
    """Has a new process answer the request. `file` and `command` name the model in the finding.

    A slot's process would not do, because it pins threads and precision flags, which are part of Inductor's keys.
    """
    with tempfile.TemporaryDirectory(prefix="farm-model-", ignore_cleanup_errors=True) as scratch:
        variables = os.environ | settings | _inductor_settings(Path(scratch, "torch"))
        child = ChildProcess("farm.models.compiling_process", variables, folder=scratch, owns_folder=True)
        try:
            phase = "compiling the model, which --build-timeout limits"
            reply = child.ask(request, seconds, phase)
        finally:
            child.stop()
    if isinstance(reply, Refused):
        raise FarmError(reply.reason)
    assert isinstance(reply, Done)
    return Finding.of_row(reply.rows[0] | {"backend": BACKEND, "file": file, "command": command})
