"""This module defines what an exporter takes and gives."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.kernels.plugin_sources import Plugin
from farm.store.database.entry import Entry
from farm.store.database.evidence import PlacedFault
from farm.store.database.versions import PLUGIN, difference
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
    unmerged: Sequence[Entry] = ()
    """These entries competed in the merge."""
    faults: Sequence[PlacedFault] = ()
    """The runs and the databases have found these."""
    implementation: str | None = None
    max_configs: int | None = None
    output_name: str = ""

    def faulty_solutions(self) -> list[dict[str, str]]:
        """Returns the files of each solution of a vendor's search that was found at fault."""
        return [json.loads(fault.solution) for _, fault in self.faults if fault.solution]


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
    loses: Callable[[Location, Sources, Export], str | None] = lambda file, sources, exported: NOT_OURS
    """This says what would be lost by replacing a file that was not merged in."""
    file_kind: FileKind | None = None
    """A format that allows comments names its kind here. `own_files` then protects it too."""
    is_checked_on_use: bool = False
    """This is true of farm's own formats. Other software runs a winner without any check of its own."""
    holds_rule: bool = False
    """This is true of source code that picks one implementation's config for any size."""


def of_present_code(entries: Sequence[Entry], plugins: Sequence[Plugin], **versions: str) -> list[Entry]:
    """Returns the entries that were tuned with these plugins and versions, and logs the others.

    It is for an export that builds the kernels again, which would pass a config on to code that was never checked.
    """
    present = versions | {PLUGIN + PurePath(plugin.origin).name: plugin.digest for plugin in plugins}
    changes = [(entry, difference(entry.versions, present)) for entry in entries]
    for change, number in Counter(change for _, change in changes if change).items():
        log.warning("%s left out: tuned with %s; tune again", counted(number, "winner"), change)
    if not (kept := [entry for entry, change in changes if not change]):
        raise FarmError("nothing to export: the code has changed since it was tuned; tune again")
    return kept


def vendor_winners(sources: Sources, library: str, why_not: Callable[[Entry], str | None]) -> list[Entry]:
    """Returns the winners that a library's file can hold, and logs the others.

    The winner that saves the least time comes first.
    """
    if len(targets := sorted({entry.target for entry in sources.entries})) > 1:
        raise FarmError(f"{library}'s files are for one GPU; choose from {', '.join(targets)} with --target")
    if targets and targets[0].startswith("cpu"):
        raise FarmError(
            f"nothing to export: these cases were tuned on a CPU, and {library}'s search needs a GPU. "
            "Tune them on the kind of GPU that the file is for"
        )
    reasons = [(entry, why_not(entry)) for entry in sources.entries if entry.beats_default]
    for reason, number in Counter(reason for _, reason in reasons if reason).items():
        log.warning("%s left out: %s", counted(number, "winner"), reason)
    winners = sorted(
        (entry for entry, reason in reasons if not reason), key=lambda winner: (winner.saved_us, winner.key)
    )
    if not winners and not sources.own_files:
        if any(entry.solution for entry, _ in reasons):
            raise FarmError(f"nothing to export: {library}'s files can hold none of the winners")
        raise FarmError(f"nothing to export: no winner came from {library}'s search")
    return winners
