"""Keeps a second writer out of a run, on stores that have no locks.

A writer posts a claim and then looks for others. Of two that start together, at least one sees the other.
"""

import contextlib
import json
import os
import random
import re
import secrets
import socket
import threading
import time
from dataclasses import dataclass

import psutil

from farm.core.errors import FarmError
from farm.core.records import as_record
from farm.store.location import Location

RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 60.0
_PREFIX = "writer-"


class Busy(FarmError):
    """Another writer holds the lease."""


@dataclass(frozen=True)
class _Claim:
    """A _Claim names the process that holds a lease, and says when it last renewed the lease."""

    host: str
    machine: str
    pid: int
    started: float
    at: float


class Lease:
    """A Lease gives one writer the sole right to write. A thread renews it until it is closed."""

    def __init__(self, run: Location, file: str = "") -> None:
        """Takes the lease on a folder, or on only one `file` in it. It raises `Busy` if another writer holds it."""
        self._prefix = f"{file}.{_PREFIX}" if file else _PREFIX
        self._held = run / file if file else run
        self.token = secrets.token_hex(8)
        self._run = run
        self._claim = claim_location(run, self.token, self._prefix)
        self._released = threading.Event()
        self._post()
        try:
            self._evict_or_refuse()
        except BaseException:
            self._claim.delete_file()
            raise
        self._lost = False
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        """Raises if this writer stalled for so long that another took over."""
        if self._lost:
            raise FarmError(f"another writer took over {self._run} while this one was stalled")

    def close(self) -> None:
        """Releases the lease."""
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(OSError):
            self._claim.delete_file()

    def _post(self) -> None:
        identity = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid()}
        self._claim.write(
            json.dumps(identity | {"started": _started(os.getpid()), "at": time.time()}).encode()
        )

    def _evict_or_refuse(self) -> None:
        for location, claim in _claims(self._run, self._prefix):
            if location.name == self._claim.name:
                continue
            if claim and _is_live(claim):
                is_remote = claim.machine != _machine()
                wait = f"; if it died, retry in {EXPIRY_SECONDS:.0f} s" if is_remote else ""
                writer = f"process {claim.pid} on {claim.host}"
                raise Busy(f"{self._held} is being written by {writer}{wait}")
            location.delete_file()

    def _keep_renewing(self) -> None:
        while not self._lost and not self._released.wait(RENEW_SECONDS):
            # If the store stays broken, writing the next batch reports that.
            with contextlib.suppress(OSError):
                self._lost = not self._claim.exists()
                if not self._lost:
                    self._post()


def wait_for_lease(folder: Location, file: str) -> Lease:
    """Takes the lease on a file. It waits for another writer for as long as a dead writer's claim can last."""
    deadline = time.monotonic() + EXPIRY_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(Busy):
            return Lease(folder, file)
        # The wait is random, so that two writers that saw each other do not collide again.
        time.sleep(random.uniform(0.02, 0.3))
    return Lease(folder, file)


def claim_location(run: Location, token: str, prefix: str = _PREFIX) -> Location:
    """Returns the file in which the writer with this token posts its claim."""
    return run / f"{prefix}{token}.json"


def is_claim(name: str, prefix: str = _PREFIX) -> bool:
    """Says whether a file name is that of a writer's claim."""
    return bool(re.fullmatch(re.escape(prefix) + r"[0-9a-f]{16}\.json", name))


def has_live_writer(run: Location) -> bool:
    """Says whether a living process holds the lease on the run."""
    return any(claim and _is_live(claim) for _, claim in _claims(run, _PREFIX))


def _claims(run: Location, prefix: str) -> list[tuple[Location, _Claim | None]]:
    """Returns each claim with its file, and None for a damaged claim.

    A claim is written in one step, so a damaged one cannot belong to a living writer.
    """
    found: list[tuple[Location, _Claim | None]] = []
    for file in (run / name for name in run.names() if is_claim(name, prefix)):
        try:
            found.append((file, as_record(_Claim, json.loads(file.read()), file)))
        except FileNotFoundError:
            pass
        except (ValueError, FarmError):
            found.append((file, None))
    return found


def _is_live(claim: _Claim) -> bool:
    if claim.machine == _machine():
        started = _started(claim.pid)
        return started is not None and abs(started - claim.started) < 0.5
    return time.time() - claim.at < EXPIRY_SECONDS


def _machine() -> str:
    """Returns a name that is equal for processes that can look up each other's ids."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {namespace}"


def _started(pid: int) -> float | None:
    """Returns when a process started, or None if it has ended.

    The time is counted from boot, so that a change of the clock does not move it.
    """
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
        )
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return None
