"""A second process on a slot's device, for a kernel that cannot share the first. The two take turns."""

import math
from collections.abc import Mapping
from typing import Any

from farm.errors import FarmError
from farm.jobs import Job
from farm.worker.context import Context
from farm.worker.process import ChildDied, ChildProcess


class Helper:
    """The supervisor keeps the time for both, since all that the helper says of its progress is passed on."""

    def __init__(self, context: Context, variables: Mapping[str, str], *, is_kept: bool = False) -> None:
        """One that `is_kept` serves job after job. Any other ends with its job."""
        context.enter("starting a helper process", seconds=context.settings.build_timeout)
        self._is_kept, self._is_busy = is_kept, False
        self._process = ChildProcess(context.setup | {"is_helper": True}, variables)
        hello = self._next(context)
        if "environment" not in hello:
            self._process.stop()
            cause = hello["refused"] if "refused" in hello else hello["rows"][0]["message"]
            raise FarmError(f"cannot start a second process on this device: {cause}")

    @property
    def is_free(self) -> bool:
        return self._process.alive and not self._is_busy

    def run(self, job: Job, context: Context) -> list[dict[str, Any]]:
        return self.ask(job.to_wire(), context)["rows"]

    def ask(self, message: dict[str, Any], context: Context) -> dict[str, Any]:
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
