"""Unpacks gzip, bzip2, xz and zstd files, and refuses one in which any part is damaged."""

import bz2
import functools
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK = 1 << 16
# The xz program never makes a dictionary above 1.5 GiB, but a header can ask for 4 GiB.
_MOST_XZ_MEMORY = 2 << 30


class _GzipDecompressor:
    """A _GzipDecompressor gives zlib's decompressor the interface that those of the other formats have."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, packed: bytes, max_length: int) -> bytes:
        """Returns at most `max_length` unpacked bytes, and keeps the input that it has not used."""
        data = self._zlib.decompress(self._zlib.unconsumed_tail + packed, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(data) < max_length
        return data


# Each format has a suffix, the bytes that it starts with, and a function that makes a decompressor for one stream.
_FORMATS: dict[str, tuple[bytes, Callable[[], Any]]] = {
    ".gz": (rb"\x1f\x8b", _GzipDecompressor),
    ".bz2": (rb"BZh[1-9](?:1AY|\x17rE)", bz2.BZ2Decompressor),
    ".xz": (rb"\xfd7zXZ", functools.partial(lzma.LZMADecompressor, memlimit=_MOST_XZ_MEMORY)),
    ".zst": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.ZstdDecompressor),
}


class DamagedStream(Exception):
    """A DamagedStream says why a compressed file cannot be unpacked to its end."""


def unpacked(file: io.BufferedReader, path: str) -> io.BufferedReader:
    """Returns a stream of the file's unpacked bytes, or the file itself if it is not compressed."""
    head = file.peek(8)
    by_content = (start for magic, start in _FORMATS.values() if re.match(magic, head))
    by_name = (start for suffix, (_, start) in _FORMATS.items() if path.endswith(suffix))
    start_stream = next(by_content, None) or next(by_name, None)
    return io.BufferedReader(_Streams(file, start_stream), _CHUNK) if start_stream else file


class _Streams(io.RawIOBase):
    """A _Streams unpacks the streams of one file in turn.

    Python's own `open` functions take a damaged later stream for trailing garbage, and drop the rest of the file.
    """

    def __init__(self, file: io.BufferedReader, start_stream: Callable[[], Any]) -> None:
        self._file, self._start_stream = file, start_stream
        self._stream = start_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while (packed := self._next_input()) is not None:
            try:
                data = self._stream.decompress(packed, len(buffer))
            except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise DamagedStream(str(error)) from None
            except MemoryError:
                raise DamagedStream("its header asks for more memory than there is") from None
            if data:
                buffer[: len(data)] = data
                return len(data)
        return 0

    def _next_input(self) -> bytes | None:
        """Returns the bytes that the decompressor gets next, or None after the last stream."""
        if self._stream.eof:
            # Zeros may pad a stream. Anything else must be the start of another stream.
            packed = self._stream.unused_data.lstrip(b"\0")
            while not packed and (chunk := self._file.read(_CHUNK)):
                packed = chunk.lstrip(b"\0")
            if not packed:
                return None
            self._stream = self._start_stream()
            return packed
        if not self._stream.needs_input:
            return b""
        if not (packed := self._file.read(_CHUNK)):
            raise DamagedStream("it ends in the middle of a stream")
        return packed
