"""Whole models, for a program that calls `torch.compile` itself.

A model's entry holds the files that Inductor wrote for it. They are also unpacked into one folder for all
models, which the program uses as Inductor's own cache.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from farm import status
from farm.cache.entry import Damaged, Entry
from farm.cache.findings import Finding
from farm.cache.lookup import DAMAGED, Miss, sound_entry
from farm.cache.store import Cache
from farm.errors import FarmError
from farm.version import SOURCE_ROOT

log = logging.getLogger("farm")

BACKEND = "torch-compile"
BUILD, VERIFY, INSPECT = "build", "verify", "inspect"

_SOURCE = re.compile(r"(.+\.py)(?::(.*))?", re.DOTALL)
_TAIL_CHARACTERS = 3000


@dataclass(frozen=True)
class Model:
    file: str
    factory: str

    @classmethod
    def named(cls, source: str) -> "Model | None":
        """None if the source is not of the form `file.py:factory`."""
        if not (named := _SOURCE.fullmatch(source)):
            return None
        file, factory = os.path.expanduser(named[1]), named[2] or ""
        if not factory.isidentifier():
            raise FarmError(
                f"name the function that makes the model and its inputs, as in {named[1]}:FUNCTION"
            )
        if not os.path.isfile(file):
            raise FarmError(f"cannot read the model {file}: there is no such file")
        return cls(file, factory)

    @property
    def key(self) -> str:
        """Without the folder, which differs between machines. Inductor tells the graphs apart by itself."""
        return hashlib.sha256(os.fsencode(f"{Path(self.file).name}:{self.factory}")).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.file}:{self.factory}"


def unpacked_folder(cache: Cache) -> Path:
    return cache.root / "torch"


def unpack(cache: Cache, entry: Entry) -> None:
    for name in files_not_unpacked(cache, entry):
        cache.write(unpacked_folder(cache) / name, entry.files[name])


def files_not_unpacked(cache: Cache, entry: Entry) -> list[str]:
    """Those that are missing or changed."""
    paths = {name: unpacked_folder(cache) / name for name in entry.files}
    return [
        name for name, path in paths.items() if not path.is_file() or path.read_bytes() != entry.files[name]
    ]


def unpack_afresh(cache: Cache) -> None:
    """Leaves only the files of the models that the cache still has."""
    shutil.rmtree(unpacked_folder(cache), ignore_errors=True)
    for entry in _entries(cache):
        unpack(cache, entry)


def program_environment(cache: Cache) -> dict[str, str]:
    """What a program must set to find its models here, or nothing if the cache has none."""
    wanted = [_environment_of(entry) for entry in _entries(cache)]
    if not wanted:
        return {}
    shared = {
        name: value for name, value in wanted[0].items() if all(each.get(name) == value for each in wanted)
    }
    return _inductor_settings(unpacked_folder(cache)) | shared


def build_model(cache: Cache, model: Model, threads: int | None, seconds: float) -> Finding:
    log.info("compiling %s", model)
    return _in_fresh_process(cache, BUILD, model, _thread_setting(threads), seconds)


def verify_model(cache: Cache, model: Model, threads: int | None, seconds: float) -> Finding:
    """Runs the model with the settings that farm prints, on a copy of the folder."""
    return _in_fresh_process(
        cache, VERIFY, model, program_environment(cache) | _thread_setting(threads), seconds
    )


def inspect_model(cache: Cache, name: str, seconds: float) -> Finding:
    """Runs none of the user's code, since a path in a cache may lead anywhere on this machine."""
    file = str(cache.models.path(name))
    try:
        entry = sound_entry(cache.models, name)
    except Miss as miss:
        return Finding(
            status=status.OK, cache=DAMAGED, backend=BACKEND, file=file, command="", message=str(miss)
        )
    row = _row_from_process({"action": INSPECT, "entry": name}, cache, _environment_of(entry), seconds)
    return Finding(**row, backend=BACKEND, file=file, command=entry.command)


def _entries(cache: Cache) -> list[Entry]:
    entries = []
    for name in cache.models.names():
        with contextlib.suppress(Damaged):
            entries.append(cache.models.read(name))
    return entries


def _inductor_settings(folder: Path) -> dict[str, str]:
    # A precompiled header lives outside the cache, so every other machine would compile it again.
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder), "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0"}


def _environment_of(entry: Entry) -> dict[str, str]:
    options = entry.ingredients["compiler"].get("options", {})
    return _thread_setting(entry.ingredients["threads"]) | {
        name: str(value) for name, value in options.items() if re.fullmatch("TORCHINDUCTOR_[A-Z0-9_]+", name)
    }


def _thread_setting(threads: int | None) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)) if threads else {}


def _in_fresh_process(
    cache: Cache, action: str, model: Model, settings: dict[str, str], seconds: float
) -> Finding:
    order = {"action": action, "file": model.file, "factory": model.factory}
    row = _row_from_process(order, cache, settings, seconds)
    return Finding(**row, backend=BACKEND, file=model.file, command=str(model))


def _row_from_process(
    order: dict[str, str], cache: Cache, settings: dict[str, str], seconds: float
) -> dict[str, Any]:
    """Not a slot's process: that pins threads and precision flags, which are part of Inductor's keys."""
    with tempfile.TemporaryDirectory(prefix="farm-model-", ignore_cleanup_errors=True) as scratch:
        reply, output = Path(scratch, "reply.json"), Path(scratch, "output")
        environment = os.environ | settings | _inductor_settings(Path(scratch, "torch"))
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(SOURCE_ROOT), os.environ.get("PYTHONPATH")])
        )
        argument = json.dumps(order | {"cache": str(cache.root), "reply": str(reply)})
        with output.open("wb") as stream:
            command = [sys.executable, "-P", "-m", "farm.worker.model", argument]
            code = _wait(
                psutil.Popen(
                    command, env=environment, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
                ),
                seconds,
            )
        if reply.exists():
            return json.loads(reply.read_text())
        tail = output.read_text(errors="replace")[-_TAIL_CHARACTERS:]
    if code is None:
        return {
            "status": status.TIMEOUT,
            "message": f"timed out after {seconds:g} s; raise --build-timeout\n{tail}",
        }
    return {"status": status.CRASH, "message": f"the model's process ended with status {code}\n{tail}"}


def _wait(process: psutil.Popen, seconds: float) -> int | None:
    """None if it took too long. No compiler outlives the wait, however that ends."""
    try:
        return int(process.wait(seconds) or 0)
    except psutil.TimeoutExpired:
        return None
    finally:
        if process.is_running():
            for each in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
