"""What a task may use, inside a slot's child process."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.cache.store import Cache
from farm.settings import Settings
from farm.worker.devices.base import Device


@dataclass(frozen=True)
class Context:
    device: Device
    settings: Settings
    send: Callable[[dict[str, Any]], None]
    scratch: Path | None = None
    """A folder that is removed when this process ends, however it ends."""
    cache: Cache | None = None
    setup: dict[str, Any] = field(default_factory=dict)
    """What this process was started with."""
    receive: Callable[[], dict[str, Any]] = dict
    """For a task that a helper runs step by step."""

    @property
    def is_helper(self) -> bool:
        return self.setup.get("is_helper", False)

    def enter(self, phase: str, *, seconds: float | None = None, **columns: Any) -> None:
        """Tells the supervisor what is going on, for the row that it writes if this process dies.

        `phase` completes "while ...". With `seconds`, the job's time limit starts anew at that length.
        """
        self.send({"phase": phase, "seconds": seconds, "columns": columns})

    def enter_part(
        self, part: int | None, phase: str, *, seconds: float | None = None, **columns: Any
    ) -> None:
        """Like `enter`, for a job of several parts. None says that no one part is at work.

        If the process dies or the job raises during a part, the row is that part's alone. The job then runs
        again in a new process, with the part added to the list `failed_parts` in its payload.
        """
        self.send({"phase": phase, "seconds": seconds, "columns": columns, "part": part})
