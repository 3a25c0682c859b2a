"""A second process on a slot's device, for a kernel that cannot share the first. The two take turns."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.core.errors import FarmError
from farm.core.jobs import Launch
from farm.engine.worker.context import Context
from farm.engine.worker.launching import launched
from farm.host.process import ChildDied
from farm.kernels.devices.gpu.vendor_files import MIOPEN_DATABASES
from farm.kernels.recipe import Recipe
from farm.kernels.vendor_searches import is_displaced
from farm.store.vendors import miopen
from registry.vendor_search import CUDNN, MIOPEN, VendorSearch


class Helper:
    """The helper's progress messages are passed on, so the supervisor's time limits cover both processes."""

    def __init__(self, context: Context, launch: Launch, *, is_kept: bool = False) -> None:
        """One that `is_kept` serves job after job. Any other ends with its job."""
        context.enter_building("starting a helper process")
        self._is_kept, self._is_busy = is_kept, False
        self._process = launched(replace(context.setup, is_helper=True), launch, {})
        hello = self._next(context)
        if "environment" not in hello:
            self._process.stop()
            cause = hello["refused"] if "refused" in hello else hello["rows"][0]["message"]
            raise FarmError(f"cannot start a second process on this device: {cause}")

    @property
    def is_free(self) -> bool:
        return self._process.alive and not self._is_busy

    def ask(self, message: Any, context: Context) -> dict[str, Any]:
        """The next reply. One with `rows` ends the job, as it does if the helper dies."""
        self._process.send(message)
        reply = self._next(context)
        self._is_busy = "rows" not in reply
        if not self._is_busy and (reply["tainted"] or not self._is_kept):
            self._process.stop()
        return reply

    def _next(self, context: Context) -> dict[str, Any]:
        phase = "starting"
        try:
            while "phase" in (message := self._process.receive(math.inf, math.inf)):
                context.enter(phase := message["phase"], seconds=message["seconds"], **message["columns"])
        except ChildDied as death:
            return {"rows": [{"status": death.status, "message": death.message(phase)}], "tainted": True}
        return message


_kept_for_cudnn: list[Helper] = []


def helper_for(recipe: Recipe, solution: str | None, context: Context) -> Helper | None:
    """The process that must run this kernel, if that is not this one.

    cuDNN and MIOpen would give the default and the searched kernel whichever algorithm the process chose first.
    """
    search = recipe.program.function
    if not isinstance(search, VendorSearch) or context.setup.is_helper:
        return None
    if search.library == CUDNN:
        if not any(each.is_free for each in _kept_for_cudnn):
            _kept_for_cudnn.append(Helper(context, Launch(), is_kept=True))
        return next(each for each in _kept_for_cudnn if each.is_free)
    if search.library == MIOPEN:
        # In a folder of its own, all that MIOpen writes is this case's. Unless forced, it does not search.
        folder = tempfile.mkdtemp(prefix="miopen-", dir=context.scratch)
        miopen.write_databases(json.loads(solution or "{}"), Path(folder))
        enforced = () if solution else (("MIOPEN_FIND_ENFORCE", "SEARCH"),)
        return Helper(context, Launch(variables=((MIOPEN_DATABASES, folder), *enforced)))
    return Helper(context, Launch()) if solution and is_displaced(solution) else None
