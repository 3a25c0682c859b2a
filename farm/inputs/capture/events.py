"""Reads the op events of a Chrome trace, and gives each the time of the kernels that it launched."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import ijson

from farm.core.errors import FarmError
from farm.core.formatting import first_line
from farm.inputs.capture.communication import is_collective_kernel, is_gloos_work
from farm.inputs.capture.result import COMMUNICATION, COPIES, EARLIER, GRAPH_REPLAYS, RAW_LAUNCHES
from farm.inputs.capture.timeline import Event, Timeline
from farm.inputs.files import open_bytes

MAX_TRACE_BYTES = 16 << 30

_MAX_US = 4e15  # A start plus a duration, in nanoseconds, must fit in 64 bits.
_LISTS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
_HOW = "record with torch.profiler.profile(record_shapes=True), and save with export_chrome_trace"
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_HEAD_BYTES = 1 << 16
_WINDOW = 1024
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
    rank: tuple[int, int] | None
    """A trace of torch.distributed names its rank, and the number of ranks."""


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
        owner = _number(args, "External id")
        if kind == "cpu_op" or (kind == "user_annotation" and is_gloos_work(name)):
            thread = f"{record.get('pid')} {record.get('tid')}"
            by_id[owner] = ops.add(_event(record, path, index), thread)
        elif kind in ("cuda_runtime", "cuda_driver") and re.search("Launch|Memcpy|Memset", name):
            launches[_number(args, "correlation")] = "GraphLaunch" in name, owner
        elif kind in _ON_DEVICE:
            communicates = is_collective_kernel(name) or (
                isinstance(args, dict) and "Collective name" in args
            )
            category = COMMUNICATION if communicates else RAW_LAUNCHES if kind == "kernel" else COPIES
            duration = min(max(_number(record, "dur") or 0, 0), _MAX_US)
            kernels.append((_number(args, "correlation"), owner, duration, category))
    by_id.pop(None, None)
    unowned: Counter[str] = Counter()
    for launch, owner, duration, category in kernels:
        is_replayed, launcher = launches.get(launch, (False, None))
        op = by_id.get(owner, by_id.get(launcher))
        if not is_replayed and category != COMMUNICATION and op is not None:
            ops.device_us[op] += duration
        else:
            # No ATen op communicates, so such an owner is only the op that was open at the time.
            if category == COMMUNICATION and op is not None and not ops.name_of(op).startswith("aten::"):
                ops.launches_collective.add(op)
            is_earlier = category == RAW_LAUNCHES and launch not in launches and owner is None
            unowned[GRAPH_REPLAYS if is_replayed else EARLIER if is_earlier else category] += duration  # type: ignore[assignment]
    # A trace with graph replays may have no ops, and the advice about graphs is then the more useful message.
    if not unowned[GRAPH_REPLAYS]:
        _check_ops([lists for name, lists in ops.calls if name.startswith("aten::")], path)
    head = _head_of(path)
    device = re.search(rb'"deviceProperties":[^]]*?"name": *"([ -!#-~]+)"', head) if kernels else None
    rank = re.search(rb'"distributedInfo":[^}]*?"rank": *(\d{1,9}),\s*"world_size": *(\d{1,9})', head)
    return Trace(
        ops,
        bool(kernels),
        unowned,
        device[1].decode() if device else None,
        (int(rank[1]), int(rank[2])) if rank else None,
    )


def _head_of(path: Path) -> bytes:
    """Returns the start of a trace, where the profiler names the GPU and the rank. A pipe cannot be read again."""
    if not path.is_file():
        return b""
    with open_bytes(str(path)) as stream:
        return stream.read(_HEAD_BYTES)


def _number(fields: Any, name: str) -> float | None:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is int else float(value) if type(value) is Decimal else None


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
        # ijson crashes on a whole number of over 4,300 digits, which always fills one of these windows.
        if any(piece[at : at + _WINDOW].isdigit() for at in range(0, len(piece) - _WINDOW + 1, _WINDOW)):
            raise OverflowError
        return piece.translate(_PLAIN)


def _records(path: Path) -> Iterator[Any]:
    """Yields the events one at a time, because a whole trace would need eight times its size in memory."""
    with open_bytes(str(path)) as stream:
        head, count = stream.peek(64)[:64], 0
        if b"\0" in head:
            raise FarmError(f"{path} is not UTF-8 text")
        prefix = "item" if head.translate(_PLAIN).lstrip().startswith(b"[") else "traceEvents.item"
        try:
            # With `use_float`, ijson refuses whole numbers from 2**63 on, such as a collective's `Comms Id`.
            for count, record in enumerate(ijson.items(_PlainBytes(stream, path), prefix), 1):  # noqa: B007
                yield record
        except ijson.JSONError as error:
            raise FarmError(f"{path} is not complete JSON ({first_line(str(error))}); {_HOW}") from None
        except (ArithmeticError, ValueError):
            raise FarmError(f"{path} has a number that is too long for a trace") from None
        except RecursionError:
            raise FarmError(f"{path} is nested too deeply to be a trace") from None
    if not count and prefix != "item":
        raise FarmError(f"{path} is JSON, but not a Chrome trace, as it has no traceEvents; {_HOW}")


def _event(record: dict[str, Any], path: Path, index: int) -> Event:
    name, args = record.get("name"), record.get("args")
    start, duration = _number(record, "ts"), _number(record, "dur")
    if (
        not isinstance(name, str)
        or start is None
        or duration is None
        or max(abs(start), abs(duration)) >= _MAX_US
    ):
        raise FarmError(f"{path}: event {index} needs a name, and numbers for ts and dur")
    begin, length = math.floor(start * 1000 + 0.5), math.floor(duration * 1000 + 0.5)
    lists = tuple(map((args if isinstance(args, dict) else {}).get, _LISTS))
    return Event(name, lists, begin, begin + length)
