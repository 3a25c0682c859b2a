"""Tuning databases with chosen winners, for tests that should not depend on which kernel is faster."""

import torch

from farm.core.candidate import Candidate
from farm.kernels.devices.cpu.device import host_name, host_target
from farm.store.database.entry import Entry
from farm.store.database.formats import ENCODERS
from registry import parse_command

DEFAULT = Candidate("eager", "torch")


def entry(command="gemm -m 8 -n 8 -k 8", config=None, *, backend="eager", implementation="torch", **changes):
    """A win on this machine, unless `changes` say otherwise."""
    signature = parse_command(command)[0]
    fields = {
        "key": signature.key,
        "command": signature.command(),
        "op": signature.op,
        "direction": signature.direction,
        "dtype": signature.dtype,
        "count": 1,
        "target": str(host_target()),
        "device": host_name(),
        "threads": 1,
        "verdict": "win",
        "backend": backend,
        "implementation": implementation,
        "config": config or {},
        "default_backend": DEFAULT.backend,
        "default_implementation": DEFAULT.implementation,
        "default_config": {},
        "default_us": 20.0,
        "tuned_us": 10.0,
        "gain": 2.0,
        "gain_low": 1.9,
        "gain_high": 2.1,
        "versions": {"torch": str(torch.__version__)},
        "measured": "2026-01-01T00:00:00Z",
    }
    return Entry(**fields | changes)


def write_database(path, *entries):
    path.write_bytes(ENCODERS[path.suffix[1:]](entries))
    return path
