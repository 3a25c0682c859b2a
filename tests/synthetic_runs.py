"""Writes runs with planted times through the real store, for what reads runs without measuring."""

import contextlib
import hashlib
from dataclasses import asdict
from statistics import median

from farm.core.manifest import Manifest
from farm.core.records import as_record
from farm.core.settings import Settings
from farm.store.location import open_location
from farm.store.runs.schema import encode_part
from farm.store.runs.writing import RunWriter

KIND, TARGET = "Test CPU", "cpu:test"
CEILING = {"flops_per_s": {"float32": 100e9}, "bytes_per_s": 10e9}


def row(command, time_us=None, **columns):
    """A row that passed in `time_us`, unless the columns say otherwise."""
    known = {
        "key": hashlib.sha256(command.encode()).hexdigest()[:16],
        "command": command,
        "op": "gemm",
        "direction": "fwd",
        "dtype": "float32",
        "count": 1,
        "file": "list.txt",
        "line": 1,
        "target": TARGET,
        "kind": KIND,
        "device": KIND,
        "host": "node",
        "threads": 1,
        "environment": "slot",
        "backend": "eager",
        "implementation": "torch",
        "config": "{}",
        "repeat": 0,
        "status": "ok",
        "flops": 1e6,
        "bytes": 1e4,
    }
    if time_us is not None:
        samples = columns.get("samples_us") or [time_us * (1 + step / 500) for step in range(-10, 11)]
        known |= {"samples_us": samples, "median_us": median(samples), "min_us": min(samples), "spread": 0.02}
        known |= {"timer": "host_clock", "cache_state": "warm", "stop_reason": "precise"}
        known |= {"rms_error": 1e-7, "rms_limit": 1e-6, "max_error": 2e-6, "max_limit": 1e-5}
    return known | columns


def sweep_rows(times, sizes=(1, 16, 40, 128, 256), hidden=512, op="norm", **columns):
    """A sweep over `--rows`. `times` gives each implementation a time or a status for each size."""
    rows = []
    for name, ends in times.items():
        for size, end in zip(sizes, ends, strict=False):
            outcome = (
                {"status": end, "message": f"planted at {size}"} if isinstance(end, str) else {"time_us": end}
            )
            known = {"op": op, "implementation": name, "bytes": 4.0 * size * hidden}
            rows.append(row(f"{op} --rows {size} --hidden {hidden}", **known | outcome | columns))
    return rows


def tuning_rows(command, *, default_us, searched_us, confirmed_us, **columns):
    """A search that tried one candidate, and then confirmed it."""
    races = [
        ("baseline", {"default": default_us}),
        ("search", {"default": default_us, "candidate": searched_us}),
        ("confirm", {"default": default_us, "control": default_us, "candidate": confirmed_us}),
    ]
    configs = {"candidate": '{"block": 32}'}
    return [
        row(command, time, stage=stage, race=race, role=role, config=configs.get(role, "{}"), **columns)
        for race, (stage, times) in enumerate(races)
        for role, time in times.items()
    ]


def write_run(folder, rows, *, finished=True, settings=None, **manifest):
    settings = Settings(**settings or {})
    environments = {
        each["environment"]: {name: each[name] for name in ("target", "kind", "device", "host", "threads")}
        for each in rows
    }
    description = {
        "plan": "run",
        "inputs": [
            {"path": "list.txt", "lines": len(rows), "commands": len(rows), "skipped": 0, "rejected": 0}
        ],
        "rejected": [],
        "settings": asdict(settings),
        "measurement": settings.measurement(),
        "environments": environments,
        "planned": len(rows),
        "ceilings": {KIND: CEILING},
        "state": "running",
    }
    with contextlib.closing(RunWriter(open_location(folder), resume=False)) as writer:
        writer.begin(as_record(Manifest, description | manifest, "the test"))
        batch = writer.next_batch()
        if rows:
            placed = [{"position": at, "job": str(at), "batch": batch} | each for at, each in enumerate(rows)]
            writer.write_parts({batch: encode_part(placed)})
        if finished:
            writer.finish()
    return folder
