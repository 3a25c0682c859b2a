"""This module defines what an exporter takes and gives."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.store.database.entry import Entry
from farm.store.location import Location
from farm.store.own_files import FileKind

NOT_OURS = "it is not an earlier export in this format"


@dataclass(frozen=True)
class Sources:
    """Sources holds all that goes into an export."""

    entries: Sequence[Entry]
    """These are the merged entries of runs and tuning databases."""
    own_files: Sequence[Path]
    """These files are already in the exporter's format, as its `recognises` says."""
    plugins: Sequence[str]


@dataclass(frozen=True)
class Export:
    """An Export holds what an exporter has made, before it is written."""

    content: bytes | Mapping[str, bytes]
    """This is one file, or a folder's files by name."""
    entries: Sequence[Entry]
    """The content holds these entries."""
    advice: str = ""
    """This tells the user how to use the export."""


@dataclass(frozen=True)
class Exporter:
    """An Exporter makes the files of one format."""

    name: str
    encode: Callable[[Sources], Export]
    extensions: tuple[str, ...] = ()
    """These extensions choose this format when --format is left out."""
    recognises: Callable[[Path], bool] = lambda path: False
    """This says whether a file or folder is in this format, so that it can be merged into the export."""
    loses: Callable[[Location, Export], str | None] = lambda file, exported: NOT_OURS
    """This says what would be lost by replacing a file that was not merged in."""
    file_kind: FileKind | None = None
    """A format that allows comments names its kind here, in place of `loses`. `own_files` then protects it."""


def vendor_winners(sources: Sources, library: str, why_not: Callable[[Entry], str | None]) -> list[Entry]:
    """Returns the winners that a library's file can hold, and logs the others.

    The winner that saves the least time comes first.
    """
    if len(targets := sorted({entry.target for entry in sources.entries})) > 1:
        raise FarmError(f"{library}'s files are for one GPU; choose from {', '.join(targets)} with --target")
    reasons = [(entry, why_not(entry)) for entry in sources.entries if entry.beats_default]
    for reason, number in Counter(reason for _, reason in reasons if reason).items():
        log.warning("%s left out: %s", counted(number, "winner"), reason)
    winners = sorted(
        (entry for entry, reason in reasons if not reason), key=lambda winner: (winner.saved_us, winner.key)
    )
    if not winners and not sources.own_files:
        raise FarmError(f"nothing to export: no winner came from {library}'s search, which needs a GPU")
    return winners
