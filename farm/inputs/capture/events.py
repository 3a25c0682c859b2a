"""Reads the op events of a Chrome trace, and nests them."""

import gzip
import json
import math
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.core.errors import FarmError

MAX_TRACE_BYTES = 1 << 30
MAX_DEPTH = 200

_LISTS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
_HOW = "record with torch.profiler.profile(record_shapes=True), and save with export_chrome_trace"


@dataclass(slots=True)
class Event:
    name: str
    start: int
    end: int
    """In nanoseconds."""
    lists: tuple[Any, ...]
    """Dims, types, strides and concrete values."""
    children: list["Event"] = field(default_factory=list)


def read_events(path: Path) -> list[Event]:
    """The outermost events of every thread, in the order in which they began."""
    trace = _load(path)
    records = trace.get("traceEvents") if isinstance(trace, dict) else trace
    if not isinstance(records, list):
        raise FarmError(f"{path} is JSON, but not a Chrome trace, as it has no traceEvents; {_HOW}")
    threads: dict[str, list[Event]] = defaultdict(list)
    for index, record in enumerate(records):
        if isinstance(record, dict) and record.get("cat") == "cpu_op" and record.get("ph") == "X":
            threads[f"{record.get('pid')} {record.get('tid')}"].append(
                _event(record, f"{path}: event {index}")
            )
    ops = [event for events in threads.values() for event in events if event.name.startswith("aten::")]
    if not ops:
        raise FarmError(f"{path} has no aten:: ops; include ProfilerActivity.CPU, and {_HOW}")
    if all(event.lists[0] is None for event in ops):
        raise FarmError(f"{path} was recorded without shapes; {_HOW}")
    if not any(None not in event.lists for event in ops):
        raise FarmError(
            f"{path} has shapes but lacks strides or concrete values; record it with a newer PyTorch"
        )
    roots = [root for events in threads.values() for root in _nest(events, path)]
    return sorted(roots, key=lambda event: event.start)


def _load(path: Path) -> Any:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            data = bytearray()
            while piece := stream.read(1 << 24):
                data += piece
                if len(data) > MAX_TRACE_BYTES:
                    raise FarmError(
                        f"{path} is over the limit of {MAX_TRACE_BYTES:,} bytes; profile fewer steps"
                    )
        # The profiler writes names as they are, control characters included.
        return json.loads(data, strict=False)
    except (OSError, EOFError, zlib.error) as error:
        raise FarmError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except UnicodeDecodeError:
        raise FarmError(f"{path} is not UTF-8 text; if it is compressed, end its name in .gz") from None
    except RecursionError:
        raise FarmError(f"{path} is nested too deeply to be a trace") from None
    except ValueError as error:
        raise FarmError(f"{path} is not complete JSON ({error}); {_HOW}") from None


def _event(record: dict[str, Any], where: str) -> Event:
    name, start, duration, args = (record.get(key) for key in ("name", "ts", "dur", "args"))
    times: list[Any] = [start, duration]
    if not isinstance(name, str) or not all(type(t) in (int, float) and abs(t) < 1e30 for t in times):
        raise FarmError(f"{where} needs a name, and numbers for ts and dur")
    begin, length = (math.floor(time * 1000 + 0.5) for time in times)
    return Event(
        name, begin, begin + length, tuple(map((args if isinstance(args, dict) else {}).get, _LISTS))
    )


def _nest(events: list[Event], path: Path) -> list[Event]:
    roots: list[Event] = []
    stack: list[Event] = []
    for event in sorted(events, key=lambda each: (each.start, -each.end)):
        # Ends are rounded, so an event is placed by its middle.
        while stack and event.start + event.end > 2 * stack[-1].end:
            stack.pop()
        (stack[-1].children if stack else roots).append(event)
        stack.append(event)
        if len(stack) > MAX_DEPTH:
            raise FarmError(f"{path} has ops nested more than {MAX_DEPTH} deep")
    return roots
