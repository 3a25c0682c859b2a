"""The process of one side of a pair. It runs only while it is asked something."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.core import status
from farm.core.jobs import Launch
from farm.engine.pairs import SideCode
from farm.engine.worker.context import Context
from farm.engine.worker.launching import started
from farm.host.address_layout import fixed_address_layout
from farm.host.process import ChildDied
from farm.kernels.devices import device_type

_START_SECONDS = 300.0
_GRACE_SECONDS = 15.0  # the side's own limit must end before the supervisor's, so that the side is blamed


class Side:
    _announced = 0.0
    """The deadline that the supervisor last heard of, from either side."""

    def __init__(self, launch: Launch, context: Context, *, is_twin: bool) -> None:
        """Twins get the same addresses and the same hashes."""
        self.launch, self._context = launch, context
        memory = context.setup.memory_limit
        self._setup = replace(context.setup, is_helper=True, cache=str(context.cache.root))
        if launch.python:
            launch = replace(launch, variables=(("PYTHONPATH", _path_without_torch()), *launch.variables))
        self._folder = Path(tempfile.mkdtemp(prefix="side-", dir=context.scratch))
        launch = replace(launch, variables=(*launch.variables, *self._reset_private_files().items()))
        hashes = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "1")} if is_twin else {}
        with fixed_address_layout() if is_twin else contextlib.nullcontext():
            self._process = started("farm.engine.worker.forking", self._setup, launch, hashes)
        self._setup = replace(
            self._setup,
            memory_limit=memory // 2,
            device_memory_limit=context.setup.free_device_bytes // 2,
            uses_device=True,
        )
        self.is_alive, self._has_worker = True, False
        self.jobs = 0
        """How many the present worker has had."""
        self.software = ""
        """The worker's environment, as JSON."""
        self.worker: int | None = None
        """Its process id."""
        self.columns: dict[str, Any] = {}
        """What the worker has said of its present job."""

    def renew(self, code: SideCode) -> str | None:
        """Replaces the worker with a fresh one. Gives the cause if there can be none."""
        if self._has_worker and "retired" not in self.ask(None, _START_SECONDS):
            return "its earlier process did not end"
        self._reset_private_files()  # The sides swap parents, so the earlier worker may have been the other's.
        hello = self.ask((replace(self._setup, plugins=code.plugins), list(code.paths)), _START_SECONDS)
        if "environment" not in hello:
            self.stop()
            return hello["refused"] if "refused" in hello else hello["rows"][0]["message"]
        self._has_worker, self.software = True, json.dumps(hello["environment"])
        self.worker, self.jobs = hello["process"], 0
        return None

    def _reset_private_files(self) -> Mapping[str, str]:
        """Fills this side's folder from the files that its own variables name, and returns the variables for it."""
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        variables = {**os.environ, **self._setup.stated_variables, **dict(self.launch.variables)}
        stated = {name: value for name, value in variables.items() if value is not None}
        return device_type(self._setup.device).variables(self._folder, stated)

    def ask(self, message: Any, seconds: float) -> dict[str, Any]:
        """The reply. One with `rows` ends the job, as it does if the process dies."""
        phase = "timing" if self._has_worker else "starting"
        deadline = self._deadline(seconds, phase, is_new=not isinstance(message, str))
        self._process.send(message)
        self._process.resume()
        try:
            while "phase" in (reply := self._process.receive(deadline, seconds)):
                phase, seconds = reply["phase"], reply["seconds"] or seconds
                self.columns |= reply["columns"]
                deadline = self._deadline(seconds, phase) if reply["seconds"] else deadline
        except ChildDied as death:
            row = {"status": death.status, "message": death.message(phase)}
            reply = {"rows": [row], "tainted": True, "inheritable": death.status != status.TIMEOUT}
        self._process.pause()
        if reply.get("tainted"):
            self.stop()
        return reply

    def _deadline(self, seconds: float, phase: str, *, is_new: bool = True) -> float:
        deadline = time.monotonic() + seconds
        # Waking the supervisor for every sample would disturb it.
        if is_new or abs(deadline - Side._announced) > _GRACE_SECONDS / 2:
            self._context.enter(phase, seconds=seconds + _GRACE_SECONDS)
            Side._announced = deadline
        return deadline

    def stop(self) -> None:
        if self.is_alive:
            self.is_alive = False
            with contextlib.suppress(OSError):
                self._process.stop()
            shutil.rmtree(self._folder, ignore_errors=True)


def _path_without_torch() -> str:
    """Ours would hide that of another interpreter."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.pathsep.join(each for each in entries if not Path(each, "torch").is_dir())
