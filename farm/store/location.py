"""A folder, on a local disk or behind a pyarrow URI."""

import contextlib
import math
import os
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from farm.core.errors import FarmError
from farm.core.masking import mask

Result = TypeVar("Result")

_PARTIAL = re.compile(r"\..+\.[0-9a-f]{8}\.partial")


@dataclass(frozen=True)
class Location:
    """A Location is a file or a folder, on a local disk or in an object store."""

    address: str
    """Passing this to `open_location` gives the same location, from any working directory."""
    filesystem: Any
    path: str

    def __str__(self) -> str:
        """Returns the address without its secrets, for use in messages and records."""
        if self.is_local:
            relative = os.path.relpath(self.path)
            return self.path if relative.startswith("..") else relative
        return public_address(self.address)

    def __truediv__(self, name: str) -> "Location":
        path = f"{self.path.rstrip('/')}/{name}"
        if self.is_local:
            return Location(path, self.filesystem, path)
        folder, mark, options = self.address.partition("?")
        return Location(f"{folder.rstrip('/')}/{quote(name)}{mark}{options}", self.filesystem, path)

    @property
    def name(self) -> str:
        """Returns the last part of the path."""
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        """Returns the folder that contains this location."""
        path = self.path.rstrip("/").rpartition("/")[0] or "/"
        if self.is_local:
            return Location(path, self.filesystem, path)
        folder, mark, options = self.address.partition("?")
        return Location(f"{folder.rstrip('/').rpartition('/')[0]}{mark}{options}", self.filesystem, path)

    @property
    def is_local(self) -> bool:
        """This is true for a path of this machine's file system."""
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def exists(self) -> bool:
        """Says whether a file or a folder is here."""
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        """Says whether a folder is here."""
        return self.filesystem.get_file_info(self.path).type == fs.FileType.Directory

    def start(self, size: int = 4096) -> bytes:
        """Returns the first bytes of the file, or no bytes if there is no such file."""
        if self.filesystem.get_file_info(self.path).type != fs.FileType.File:
            return b""
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read(size)

    def link_target(self) -> "Location":
        """Returns the location that a link leads to, or this location if it is not a link."""
        path = os.path.realpath(self.path)
        return Location(path, self.filesystem, path) if self.is_local else self

    def names(self, *, with_hidden: bool = False) -> list[str]:
        """Returns the sorted names in the folder. Files that are still being written are hidden."""
        listing = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in listing if with_hidden or not info.base_name.startswith("."))

    def read(self) -> bytes:
        """Returns the content of the file."""
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write(self, data: bytes) -> None:
        """Writes the file so that it appears whole or not at all."""
        with self.writing() as stream:
            stream.write(data)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Any]:
        """Yields a stream. Its bytes appear all at once, and durably, when the block ends without an error."""
        if not self.is_local:
            # Closing an object store's stream publishes it even after an error, so fill a buffer first.
            buffer = pa.BufferOutputStream()
            yield buffer
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(buffer.getvalue())
            return
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            with open(self.path, "wb") as device:  # A pipe or a device, such as /dev/null, must stay one.
                yield device
            return
        # Write to the target of a link, so that the link is not replaced.
        path = self.link_target().path
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        partial = os.path.join(folder, f".{self.name}.{secrets.token_hex(4)}.partial")
        try:
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with contextlib.suppress(OSError):
                shutil.copymode(path, partial)
            os.replace(partial, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise

    def delete_file(self) -> None:
        """Removes the file, if there is one. `own_files` says what may be removed."""
        with contextlib.suppress(FileNotFoundError):
            if self.filesystem.get_file_info(self.path).type == fs.FileType.File:
                self.filesystem.delete_file(self.path)

    def delete_partial_files(self) -> None:
        """Removes what a writer that was killed left half written."""
        for name in filter(_PARTIAL.fullmatch, self.names(with_hidden=True)):
            (self / name).delete_file()


def open_location(address: str | os.PathLike[str]) -> Location:
    """Returns the location of a local path or a URI."""
    address = os.fspath(address)
    if "://" not in address:
        path = os.path.abspath(os.path.expanduser(address))
        return Location(path, fs.LocalFileSystem(), path)
    # Left to itself, the AWS client asks the cloud metadata address for a region and credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    try:
        filesystem, path = fs.FileSystem.from_uri(address)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(error).replace(address, public_address(address))
        raise FarmError(f"cannot open {public_address(address)}: {cause}") from None
    return Location(address, filesystem, path)


def public_address(address: str) -> str:
    """Returns the address without the credentials that a URI can hold."""
    # The user and the password are left out, because a store also takes them from its usual variables.
    return mask(re.sub(r"://[^/:@?]*:(?![0-9]+[/?])[^?]*@", "://", address, count=1))


@contextlib.contextmanager
def explained(action: str, location: Location, advice: str = "") -> Iterator[None]:
    """Turns a storage failure into an error for the user."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        number = getattr(error, "errno", None)
        raise FarmError(
            f"cannot {action} {location}: {os.strerror(number) if number else error}{advice}"
        ) from None


def within(seconds: float, action: Callable[[], Result]) -> Result:
    """Limits the wait for an object store, whose client may retry in native code for a quarter of an hour.

    Raises `TimeoutError` if the action takes longer. The action then continues in a daemon thread.
    """
    outcome: Future[Result] = Future()

    def act() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=act, daemon=True).start()
    return outcome.result(seconds if math.isfinite(seconds) else None)
