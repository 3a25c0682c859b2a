"""Workloads for the faulty plugin, and ways to see what it left running."""

import contextlib
from pathlib import Path

import psutil

from registry.implementations import temporary_registrations

with temporary_registrations():
    from tests.plugins import faults as kinds

PLUGIN = Path(kinds.__file__)


def gemm(k, m=4):
    return f"MIOpenDriver gemm -m {m} -n 4 -k {k} "


def healthy(count, first=5):
    return [gemm(8, m) for m in range(first, first + count)]


def write_list(folder, lines):
    path = folder / "list.txt"
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def waiting_processes(folder):
    """The supervisor, child and compiler of the case that waits, once it does."""
    marker = folder / "waiting"
    return marker.exists() and [psutil.Process(int(pid)) for pid in marker.read_text().split()]
