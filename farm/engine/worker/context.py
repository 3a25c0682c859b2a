"""What a task may use, inside a slot's child process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.core.settings import Settings
from farm.engine.messages import SlotSetup
from farm.store.cache.folder import Cache

if TYPE_CHECKING:
    from farm.kernels.device import Device


@dataclass(frozen=True)
class Context:
    device: "Device"
    setup: SlotSetup
    cache: Cache
    scratch: Path
    send: Callable[[dict[str, Any]], None]
    receive: Callable[[], Any]
    """For a task that a helper runs step by step."""

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    def enter(self, phase: str, *, seconds: float | None = None, **columns: Any) -> None:
        """Tells the supervisor what is going on, for the row that it writes if this process dies.

        `phase` completes "while ...". With `seconds`, the job's time limit starts again at that length.
        """
        self.send({"phase": phase, "seconds": seconds, "columns": columns})

    def allow_time(self, seconds: float) -> None:
        """Starts the job's time limit again, longer by the seconds that farm's own check may take."""
        phase = "computing a large reference" if seconds else "checking and timing"
        self.enter(phase, seconds=self.settings.timeout + seconds)

    def enter_building(self, phase: str, **columns: Any) -> None:
        self.enter(phase, seconds=self.settings.build_timeout, **columns)

    def enter_part(
        self, part: int | None, phase: str, *, seconds: float | None = None, **columns: Any
    ) -> None:
        """Like `enter`, for a job of several parts. None means that no single part is running.

        If the process dies or the job raises during a part, the row is that part's alone. The job then runs
        again in a new process, with the part added to its `failed_parts`.
        """
        self.send({"phase": phase, "seconds": seconds, "columns": columns, "part": part})
