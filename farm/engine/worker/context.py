"""What a task may use inside a worker process."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from farm.engine.messages import SlotSetup
from farm.host.child import Parent
from farm.host.replies import Phase
from farm.measure.workspace import Workspace

# A nested worker's limit must end before that of the worker which waits for it, so that the right one is blamed.
_GRACE_SECONDS = 15.0


class PhaseReporter:
    """A PhaseReporter sends a worker's phases to its parent, and remembers what the parent has been told."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._deadline = 0.0
        self.entrant: int | None = None
        """This entrant of a race is running. If the process dies now, only this entrant gets the failed row.

        The supervisor then runs the job again in a new process, with the entrant among its `failed_entrants`.
        """

    def start_job(self) -> None:
        """Forgets what was reported of the previous job."""
        self._deadline, self.entrant = 0.0, None

    def report(self, phase: Phase) -> None:
        """Sends a phase to the parent."""
        if phase.seconds is not None:
            self._deadline = time.monotonic() + phase.seconds
        self._parent.send(replace(phase, entrant=self.entrant))

    def allow_waiting(self, seconds: float, phase: str) -> None:
        """Makes sure that the parent lets this process wait so long for a nested worker.

        It sends nothing while the parent's limit is about right, since waking the parent would disturb a sample.
        """
        if abs(time.monotonic() + seconds + _GRACE_SECONDS - self._deadline) > _GRACE_SECONDS / 2:
            self.report(Phase(phase, seconds + _GRACE_SECONDS))


@dataclass(frozen=True, kw_only=True)
class Context(Workspace):
    """A Context is the workspace of a worker process, with the slot's setup and the link to its parent."""

    scratch: Path
    setup: SlotSetup
    parent: Parent
    phases: PhaseReporter
