"""What measuring needs from the process in which it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from farm.core.rows import Row
from farm.core.settings import Settings
from farm.host.replies import Phase
from farm.kernels.device import Device
from farm.store.cache.folder import Cache


def _ignore(phase: Phase) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """A Workspace holds the device, the settings and the folders with which kernels are built and measured."""

    device: Device
    settings: Settings
    cache: Cache
    scratch: Path | None = None
    report: Callable[[Phase], None] = _ignore
    """A worker passes each phase to its supervisor, which enforces the time limits. Other callers need not."""

    def enter(self, phase: str, *, seconds: float | None = None, **columns: Unpack[Row]) -> None:
        """Reports what is going on and which columns are known, for the row that is written if this process dies.

        `phase` completes the sentence "it crashed while ...". With `seconds`, the time limit starts again.
        """
        self.report(Phase(phase, seconds, columns))

    def enter_building(self, phase: str, **columns: Unpack[Row]) -> None:
        """Reports a phase that --build-timeout limits."""
        self.enter(phase, seconds=self.settings.build_timeout, **columns)

    def allow_time(self, seconds: float) -> None:
        """Starts the time limit again, and makes it longer by the seconds that farm's own check may take."""
        phase = "computing a large reference" if seconds else "checking and timing"
        self.enter(phase, seconds=self.settings.timeout + seconds)
