"""What an exporter is."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.store.database.entry import Entry
from farm.store.location import Location

NOT_OURS = "it is not an earlier export in this format"


@dataclass(frozen=True)
class Sources:
    entries: Sequence[Entry]
    """From runs and tuning databases, merged."""
    own_files: Sequence[Path]
    """Those that the exporter `recognises`."""
    plugins: Sequence[str]


@dataclass(frozen=True)
class Export:
    content: bytes | Mapping[str, bytes]
    """A file, or a folder's files by name."""
    entries: Sequence[Entry]
    """Those that it holds."""
    advice: str = ""
    """How to put it to use."""


@dataclass(frozen=True)
class Exporter:
    name: str
    encode: Callable[[Sources], Export]
    extensions: tuple[str, ...] = ()
    """Those that choose this format when --format is left out."""
    recognises: Callable[[Path], bool] = lambda path: False
    """Whether a file or folder is of this format, and can be merged in although it is no tuning database."""
    loses: Callable[[Location, Export], str | None] = lambda file, exported: NOT_OURS
    """What would be lost by replacing a file that was not merged in."""


def vendor_winners(sources: Sources, library: str, why_not: Callable[[Entry], str | None]) -> list[Entry]:
    """The winners that a library's file can hold, the one that saves the least first. The others are logged."""
    if len(targets := sorted({entry.target for entry in sources.entries})) > 1:
        raise FarmError(f"{library}'s files are for one GPU; choose from {', '.join(targets)} with --target")
    reasons = [(entry, why_not(entry)) for entry in sources.entries if entry.beats_default]
    for reason, number in Counter(reason for _, reason in reasons if reason).items():
        log.warning("%s left out: %s", counted(number, "winner"), reason)
    winners = sorted(
        (entry for entry, reason in reasons if not reason), key=lambda each: (each.saved_us, each.key)
    )
    if not winners and not sources.own_files:
        raise FarmError(f"nothing to export: no winner came from {library}'s search, which needs a GPU")
    return winners
