"""Keeps a second writer out of a run, on stores that have no locks.

A writer posts a claim and then looks for others. Of two that start together, at least one sees the other.
"""

import contextlib
import json
import os
import secrets
import socket
import threading
import time
from typing import Any

import psutil

from farm.core.errors import FarmError
from farm.store.location import Location

RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 60.0


class Lease:
    def __init__(self, run: Location) -> None:
        self.token = secrets.token_hex(8)
        self._run = run
        self._claim = claim_location(run, self.token)
        self._released = threading.Event()
        self._post()
        try:
            self._evict_or_refuse()
        except BaseException:
            self._claim.delete()
            raise
        self._lost = False
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        """Raises if this writer stalled for so long that another took over."""
        if self._lost:
            raise FarmError(f"another writer took over {self._run} while this one was stalled")

    def close(self) -> None:
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(OSError):
            self._claim.delete()

    def _post(self) -> None:
        identity = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid()}
        self._claim.write(
            json.dumps(identity | {"started": _started(os.getpid()), "at": time.time()}).encode()
        )

    def _evict_or_refuse(self) -> None:
        for location, claim in _claims(self._run):
            if location.name == self._claim.name:
                continue
            if _is_live(claim):
                wait = f"; if it died, retry in {EXPIRY_SECONDS:.0f} s" * (claim["machine"] != _machine())
                writer = f"process {claim['pid']} on {claim['host']}"
                raise FarmError(f"{self._run} is being written by {writer}{wait}")
            location.delete()

    def _keep_renewing(self) -> None:
        while not self._lost and not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # a store that stays broken is reported by the next batch
                self._lost = not self._claim.exists()
                if not self._lost:
                    self._post()


def claim_location(run: Location, token: str) -> Location:
    return run / f"writer-{token}.json"


def is_claim(name: str) -> bool:
    return name.startswith("writer-")


def has_live_writer(run: Location) -> bool:
    return any(_is_live(claim) for _, claim in _claims(run))


def _claims(run: Location) -> list[tuple[Location, dict[str, Any]]]:
    found = []
    for name in filter(is_claim, run.names()):
        with contextlib.suppress(FileNotFoundError):
            found.append((run / name, json.loads((run / name).read())))
    return found


def _is_live(claim: dict[str, Any]) -> bool:
    if claim["machine"] == _machine():
        started = _started(claim["pid"])
        return started is not None and abs(started - claim["started"]) < 0.5
    return time.time() - claim["at"] < EXPIRY_SECONDS


def _machine() -> str:
    """Equal for processes that can look up each other's ids."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {namespace}"


def _started(pid: int) -> float | None:
    """When a living process started, counted from boot so that a change of the clock does not move it."""
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
        )
    except psutil.NoSuchProcess:
        return None
