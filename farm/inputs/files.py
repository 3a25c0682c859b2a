"""Opens an input as text, or says why it is not text."""

import codecs
import contextlib
import io
import os
import re
import shlex
import stat
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from farm.core.errors import FarmError
from farm.core.manifest import COMMAND_TEXT_NAME, STANDARD_INPUT_NAME
from farm.inputs.command_text import CommandText
from farm.inputs.compression import DamagedStream, unpacked

STANDARD_INPUT = "-"

# These byte order marks start text that is not UTF-8.
_WIDE_MARKS = {
    "UTF-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "UTF-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_ARCHIVES = (b"PK\x03\x04", b"PAR1")
_HEAD_BYTES = 512
# Commands can be found in a tuning database, but a user who passes one did not mean to run them.
_OTHER_INPUTS = {
    rb'"format":\s*"farm tuning database"': "a tuning database; pass it as --tuning-db",
    rb'"(traceEvents|schemaVersion)":': "a profiler trace; farm capture turns it into a command list",
}


def display_name(path: str) -> str:
    """Returns the path as messages and results show it. The result is valid text, whatever bytes the name has."""
    if isinstance(path, CommandText):
        return COMMAND_TEXT_NAME
    return STANDARD_INPUT_NAME if path == STANDARD_INPUT else os.fsencode(path).decode(errors="replace")


def check_readable(path: str) -> None:
    """Raises the error that opening the file would raise. It does not open a pipe, which can be read only once."""
    if isinstance(path, CommandText):
        return
    with _explained(path):
        if path != STANDARD_INPUT and stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            with open_text(path):
                pass


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    """Opens a file as bytes, and decompresses it if it is compressed."""
    if isinstance(path, CommandText):
        yield io.BufferedReader(io.BytesIO(path.encode(errors="replace")))
        return
    with _explained(path), contextlib.ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
        if not hasattr(raw, "peek"):
            raw = io.BufferedReader(raw)
            stack.callback(raw.detach)
        yield unpacked(raw, path)


@contextlib.contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Opens a file as UTF-8 text. An invalid byte becomes U+FFFD, so that it affects only its own line."""
    with open_bytes(path) as raw, contextlib.ExitStack() as stack:
        _refuse_other_formats(raw.peek(_HEAD_BYTES)[:_HEAD_BYTES], display_name(path))
        text = io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace")
        # Without this, the wrapper would close standard input.
        stack.callback(text.detach)
        yield text


def _refuse_other_formats(head: bytes, name: str) -> None:
    encoding = next((encoding for encoding, marks in _WIDE_MARKS.items() if head.startswith(marks)), None)
    # In UTF-16 without a byte order mark, every second byte of ASCII text is zero.
    for unmarked, ordinary, zeros in (("UTF-16LE", 0, 1), ("UTF-16BE", 1, 0)):
        if not encoding and head[zeros::2].count(0) > len(head) / 4 > head[ordinary::2].count(0) * 8:
            encoding = unmarked
    if encoding:
        raise FarmError(
            f"{name} is {encoding} text, and farm reads UTF-8; save it as UTF-8, "
            f"or convert it with: iconv -f {encoding} -t UTF-8 {shlex.quote(name)}"
        )
    if head.startswith(_ARCHIVES) or head.count(0) > 8:
        raise FarmError(f"{name} is not a text file; unpack an archive, or save a spreadsheet as CSV")
    for mark, what in _OTHER_INPUTS.items():
        if head.lstrip().startswith(b"{") and re.search(mark, head):
            raise FarmError(f"{name} is {what}")


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    """Turns a failure to read the file into an error for the user."""
    name = display_name(path)
    try:
        yield
    except DamagedStream as error:
        raise FarmError(f"{name} is not a whole compressed file: {error}") from None
    except OSError as error:
        if os.path.exists(os.path.join(path, "run.json")):
            raise FarmError(f"{name} is a run, not a command list; farm show prints it") from None
        if os.path.isdir(path):
            raise FarmError(
                f"{name} is a directory; name its files, as in {os.path.join(name, '*.txt')}"
            ) from None
        raise FarmError(f"cannot read {name}: {error.strerror or error}") from None
