"""Keeps the bundles that have reached a node, for all its slots and for later runs.

Each bundle has a folder that is named by its digest. A slot holds a shared lock on that folder while it uses it,
and the kernel drops the lock if the slot is killed. Only the holder of the cache's own lock changes anything.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.core.bundles import Bundle
from farm.core.errors import FarmError
from farm.engine.shipping.copying import write_copy
from farm.engine.shipping.listing import (
    Listing,
    Stamp,
    byte_limit,
    content_digest,
    list_tree,
    stamp_of,
    this_machine,
)
from farm.engine.shipping.source import FileSource

FORMAT_VERSION = 1
FOLDER_VARIABLE = "FARM_FILES_DIR"
_MOST_ENTRIES = 1000
_ENTRY = re.compile(r"bundle-[0-9a-f]{32}")
_COPY, _UNFINISHED = "files", "unfinished"
_COPY_RECORD, _IN_PLACE_RECORD = "copy.json", "in-place.json"


@dataclass
class Held:
    """A Held is a bundle that a slot may use until it calls `release`."""

    listing: Listing
    folder: str
    """The coordinator's paths lie below this folder. It is empty if the node has the same files in place."""
    stamps: dict[str, Stamp]
    """The files that are used in place had these stamps when they were compared."""
    lock: int | None = None

    def was_edited(self) -> bool:
        """Says whether a file that is used in place has been written since."""
        return any(stamp_of(path) != stamp for path, stamp in self.stamps.items())

    def release(self) -> None:
        """Lets the cache delete the copy when it needs the room."""
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None


class NodeCache:
    """A NodeCache is one user's folder of bundles on this node."""

    def __init__(self) -> None:
        parent = os.environ.get(FOLDER_VARIABLE) or tempfile.gettempdir()
        self.root = Path(os.path.realpath(parent), f"farm-files-{os.getuid()}")

    def hold(self, bundle: Bundle, source: FileSource, *, may_be_in_place: bool = True) -> Held:
        """Returns where the bundle lies, after copying it if this node does not have it yet."""
        listing = source.listing(bundle)
        stamps = _stamps_if_same_shape(bundle, listing) if may_be_in_place else None
        originals = {path: file.stamp for path, file in listing.tree.files.items()}
        if stamps is not None and stamps == originals and listing.machine == this_machine():
            return Held(listing, "", stamps)
        try:
            with self._locked():
                (entry := self.root / f"bundle-{listing.digest}").mkdir(exist_ok=True)
                os.utime(entry)
                if stamps is not None and _has_content(listing, "", entry / _IN_PLACE_RECORD):
                    self._make_room(0, entry)
                    return Held(listing, "", stamps)
                self._complete(entry, listing, source)
                fcntl.flock(lock := os.open(entry, os.O_RDONLY), fcntl.LOCK_SH)
                return Held(listing, str(entry / _COPY), {}, lock)
        except OSError as error:
            raise FarmError(
                f"cannot copy {bundle.purpose} into {self.root}: {error.strerror or error}; "
                f"{FOLDER_VARIABLE} on the node chooses another folder"
            ) from None
        except FarmError as error:
            raise FarmError(f"cannot copy {bundle.purpose}: {error}") from None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = self.root.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise OSError("it is not a folder that only this user can use")
        with open(self.root / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _complete(self, entry: Path, listing: Listing, source: FileSource) -> None:
        """Makes the copy, or makes it again if an earlier run has written to its files."""
        copy, unfinished, record = entry / _COPY, entry / _UNFINISHED, entry / _COPY_RECORD
        if copy.is_dir() and _has_content(listing, str(copy), record):
            return
        if copy.is_dir() and _is_in_use(entry):
            # A kernel has written to it, as when a plugin builds its library. Slots on one disk share that too.
            return
        self._make_room(listing.tree.size, entry)
        _delete(unfinished)
        try:
            unfinished.mkdir()
            write_copy(listing, str(unfinished), source, self._known_files())
            _delete(copy)
            unfinished.rename(copy)
        finally:
            _delete(unfinished)
        _write_record(record, listing, {path: stamp_of(f"{copy}{path}") for path in listing.digests})

    def _entries(self) -> list[Path]:
        """Returns the folders of the bundles, from the one that was used longest ago."""
        entries = [path for path in self.root.iterdir() if _ENTRY.fullmatch(path.name)]
        return sorted(entries, key=lambda path: path.stat().st_mtime_ns)

    def _known_files(self) -> dict[str, str]:
        return {
            digest: f"{entry / _COPY}{path}"
            for entry in self._entries()
            for path, digest in _read_record(entry / _COPY_RECORD).get("digests", {}).items()
        }

    def _make_room(self, size: int, kept: Path) -> None:
        others = [entry for entry in self._entries() if entry != kept]
        sizes = {entry: _read_record(entry / _COPY_RECORD).get("size", 0) for entry in others}
        for entry in others:
            if (entry / _UNFINISHED).exists():  # The slot that wrote it was killed.
                _delete(entry / _UNFINISHED)
            is_full = size + sum(sizes.values()) > byte_limit() or len(sizes) >= _MOST_ENTRIES
            if is_full and not _is_in_use(entry):
                _delete(entry)
                del sizes[entry]


def _stamps_if_same_shape(bundle: Bundle, listing: Listing) -> dict[str, Stamp] | None:
    try:
        own = list_tree(bundle)
    except FarmError:
        return None
    is_same = own.shape() == listing.tree.shape()
    return {path: file.stamp for path, file in own.files.items()} if is_same else None


def _has_content(listing: Listing, folder: str, record: Path) -> bool:
    """Compares the files below the folder with their digests. The record spares those that were compared before."""
    earlier = _read_record(record).get("stamps", {})
    stamps = {path: stamp_of(folder + path) for path in listing.digests}
    unknown = [path for path, stamp in stamps.items() if not stamp or list(stamp) != earlier.get(path)]
    try:
        if any(content_digest(folder + path) != listing.digests[path] for path in unknown):
            return False
    except OSError:
        return False
    if unknown:
        _write_record(record, listing, stamps)
    return all(os.path.lexists(folder + path) for path in (*listing.tree.links, *listing.tree.folders))


def _write_record(record: Path, listing: Listing, stamps: dict[str, Stamp | None]) -> None:
    fields = {"size": listing.tree.size, "digests": listing.digests, "stamps": stamps}
    record.write_text(json.dumps({"format_version": FORMAT_VERSION} | fields))


def _read_record(record: Path) -> dict[str, Any]:
    """Returns nothing for a record that is missing, damaged or of another version. The files are then compared."""
    try:
        fields = json.loads(record.read_text())
    except (OSError, ValueError):
        return {}
    return fields if isinstance(fields, dict) and fields.get("format_version") == FORMAT_VERSION else {}


def _is_in_use(entry: Path) -> bool:
    lock = os.open(entry, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(lock)
    return False


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
