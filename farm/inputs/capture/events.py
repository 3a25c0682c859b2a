"""Reads the op events of a Chrome trace, and gives each the time of the kernels that it launched."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ijson

from farm.core.errors import FarmError
from farm.inputs.capture.result import COMMUNICATION, COPIES, EARLIER, GRAPH_REPLAYS, RAW_LAUNCHES
from farm.inputs.capture.timeline import Event, Timeline
from farm.inputs.files import open_bytes

MAX_TRACE_BYTES = 16 << 30

_MAX_US = 4e15  # A start plus a duration, in nanoseconds, must fit in 64 bits.
_LISTS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
_HOW = "record with torch.profiler.profile(record_shapes=True), and save with export_chrome_trace"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_COLLECTIVE = re.compile(r"[nr]ccl|cross_device_reduce|all_?(reduce|gather)", re.IGNORECASE)
# The profiler does not escape names, although JSON allows no control character in them. This table turns every
# byte that is not printable ASCII into a space.
_PLAIN = bytes(byte if 32 <= byte < 127 else 32 for byte in range(256))


@dataclass
class Trace:
    """A Trace holds the ops of a profiler trace, and the device time that belongs to none of them."""

    ops: Timeline
    has_kernels: bool
    unowned_us: Counter[str]
    """This is the device time that belongs to no op, by category."""
    device: str | None


def read_trace(path: Path) -> Trace:
    """Reads a Chrome trace, and adds the time of each kernel to the op that launched it."""
    ops = Timeline(path)
    by_id: dict[Any, int] = {}
    launches: dict[Any, tuple[bool, Any]] = {}
    kernels: list[tuple[Any, Any, float, str]] = []
    for index, record in enumerate(_records(path)):
        if not isinstance(record, dict) or record.get("ph") != "X":
            continue
        kind, name, args = record.get("cat"), str(record.get("name")), record.get("args")
        owner, launch = (_number(args, key) for key in ("External id", "correlation"))
        if kind == "cpu_op":
            thread = f"{record.get('pid')} {record.get('tid')}"
            by_id[owner] = ops.add(_event(record, f"{path}: event {index}"), thread)
        elif kind in ("cuda_runtime", "cuda_driver") and re.search("Launch|Memcpy|Memset", name):
            launches[launch] = "GraphLaunch" in name, owner
        elif kind in _ON_DEVICE:
            category = (
                COMMUNICATION if _COLLECTIVE.search(name) else RAW_LAUNCHES if kind == "kernel" else COPIES
            )
            kernels.append((launch, owner, max(_number(record, "dur") or 0, 0), category))
    by_id.pop(None, None)
    unowned: Counter[str] = Counter()
    for launch, owner, duration, category in kernels:
        is_replayed, launcher = launches.get(launch, (False, None))
        op = by_id.get(owner, by_id.get(launcher))
        if not is_replayed and category != COMMUNICATION and op is not None:
            ops.device_us[op] += duration
        else:
            is_earlier = category == RAW_LAUNCHES and launch not in launches and owner is None
            unowned[GRAPH_REPLAYS if is_replayed else EARLIER if is_earlier else category] += duration  # type: ignore[assignment]
    # A trace with graph replays may have no ops, and the advice about graphs is then the more useful message.
    if not unowned[GRAPH_REPLAYS]:
        _check_ops([lists for name, lists in ops.calls if name.startswith("aten::")], path)
    return Trace(ops, bool(kernels), unowned, _device_of(path) if kernels else None)


def _device_of(path: Path) -> str | None:
    """Returns the name of the GPU, which the profiler writes at the start.

    A pipe cannot be read again, so it gives None.
    """
    if not path.is_file():
        return None
    with open_bytes(str(path)) as stream:
        named = re.search(rb'"deviceProperties":[^]]*?"name": *"([ -!#-~]+)"', stream.read(1 << 14))
    return named[1].decode() if named else None


def _number(fields: Any, name: str) -> float | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) in (int, float) else None


def _check_ops(ops: list[tuple[Any, ...]], path: Path) -> None:
    if not ops:
        raise FarmError(f"{path} has no aten:: ops; include ProfilerActivity.CPU, and {_HOW}")
    if all(lists[0] is None for lists in ops):
        raise FarmError(f"{path} was recorded without shapes; {_HOW}")
    if not any(None not in lists for lists in ops):
        raise FarmError(
            f"{path} has shapes but lacks strides or concrete values; record it with a newer PyTorch"
        )


class _PlainBytes:
    """_PlainBytes wraps the stream of a trace. It replaces bytes that are not printable, and limits the size."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path, self._size = stream, path, 0

    def read(self, size: int) -> bytes:
        self._size += len(piece := self._stream.read(size))
        if self._size > MAX_TRACE_BYTES:
            raise FarmError(
                f"{self._path} is over the limit of {MAX_TRACE_BYTES:,} bytes; profile fewer steps"
            )
        return piece.translate(_PLAIN)


def _records(path: Path) -> Iterator[Any]:
    """Yields the events one at a time, because a whole trace would need eight times its size in memory."""
    with open_bytes(str(path)) as stream:
        head, count = stream.peek(64)[:64], 0
        if b"\0" in head:
            raise FarmError(f"{path} is not UTF-8 text")
        prefix = "item" if head.translate(_PLAIN).lstrip().startswith(b"[") else "traceEvents.item"
        try:
            for count, record in enumerate(ijson.items(_PlainBytes(stream, path), prefix, use_float=True), 1):  # noqa: B007
                yield record
        except ijson.JSONError as error:
            raise FarmError(f"{path} is not complete JSON ({str(error).splitlines()[0]}); {_HOW}") from None
        except RecursionError:
            raise FarmError(f"{path} is nested too deeply to be a trace") from None
    if not count and prefix != "item":
        raise FarmError(f"{path} is JSON, but not a Chrome trace, as it has no traceEvents; {_HOW}")


def _event(record: dict[str, Any], where: str) -> Event:
    name, start, duration, args = (record.get(key) for key in ("name", "ts", "dur", "args"))
    times: list[Any] = [start, duration]
    if not isinstance(name, str) or not all(type(t) in (int, float) and abs(t) < _MAX_US for t in times):
        raise FarmError(f"{where} needs a name, and numbers for ts and dur")
    begin, length = (math.floor(time * 1000 + 0.5) for time in times)
    lists = tuple(map((args if isinstance(args, dict) else {}).get, _LISTS))
    return Event(name, lists, begin, begin + length)
