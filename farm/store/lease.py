"""Keeps a second writer out of a run, on stores that have no locks.

A writer posts a claim and then looks for others. Of two that start together, at least one sees the other.
The age of a claim is read from the store's own modification times, so the clocks of the hosts need not agree.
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

from farm.core.errors import FarmError, log
from farm.core.records import as_record, check_version
from farm.store.location import Location
from farm.store.patience import single_attempts

FORMAT_VERSION = 1
"""Up to release 0.2, a claim had the same fields and stated no version."""
RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 60.0
_POLL_SECONDS = 2.0
_RELEASE_SECONDS = 5.0
_PREFIX = "writer-"

# These are the file names of the claims that this process holds. It may have failed to delete others.
_held_here: set[str] = set()


class Busy(FarmError):
    """Another writer holds the lease."""


@dataclass(frozen=True)
class _Writer:
    """A _Writer is the content of a claim, which names the process that posted it."""

    host: str
    machine: str
    pid: int
    started: float


@dataclass(frozen=True)
class _Claim:
    """A _Claim is the file of one writer. It has no writer if it is damaged or was withdrawn."""

    file: Location
    writer: _Writer | None
    renewed: float

    def is_live(self, now: float) -> bool:
        if self.writer is None:
            return False
        if self.writer.machine != _machine():
            return now - self.renewed < EXPIRY_SECONDS
        if self.writer.pid == os.getpid():
            return self.file.name in _held_here
        started = _started(self.writer.pid)
        return started is not None and abs(started - self.writer.started) < 0.5


class Lease:
    """A Lease gives one writer the sole right to write. A thread renews it until it is closed."""

    def __init__(self, run: Location, file: str = "") -> None:
        """Takes the lease on a folder, or on only one `file` in it. It raises `Busy` if another writer holds it.

        A writer on another machine may be dead, so this waits until its claim is renewed or expires.
        """
        self._prefix = f"{file}.{_PREFIX}" if file else _PREFIX
        self._held = run / file if file else run
        self.token = secrets.token_hex(8)
        self._run = run
        self._claim = claim_location(run, self.token, self._prefix)
        self._released = threading.Event()
        self._lost = False
        _held_here.add(self._claim.name)
        try:
            self._acquire()
        except BaseException:
            self._release()
            raise
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        """Raises if this writer stalled for so long that another took over."""
        if self._lost:
            raise FarmError(f"another writer took over {self._run} while this one was stalled")

    def confirm(self) -> None:
        """Works like `check`, but asks the store. Call it before a step that would destroy another writer's work."""
        self._lost |= not is_posted(self._claim)
        self.check()

    def close(self) -> None:
        """Releases the lease."""
        if not self._released.is_set():
            self._released.set()
            self._renewer.join()
            self._release()

    def _release(self) -> None:
        _held_here.discard(self._claim.name)
        with contextlib.suppress(OSError), single_attempts(_RELEASE_SECONDS):
            _withdraw(self._claim)

    def _post(self) -> None:
        writer = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid()}
        # Only earlier releases read `at`. Without it, they would take the claim for a damaged one.
        times = {"started": _started(os.getpid()), "at": time.time()}
        self._claim.write(json.dumps({"format_version": FORMAT_VERSION} | writer | times).encode())

    def _others(self) -> tuple[list[_Claim], float]:
        """Returns the other claims, and the time on the store's clock at which this writer posted its own."""
        now = self._claim.modified() or 0.0
        return [
            claim for claim in _claims(self._run, self._prefix) if claim.file.name != self._claim.name
        ], now

    def _acquire(self) -> None:
        first_seen: dict[str, tuple[float, float]] = {}
        while True:
            self._post()
            others, now = self._others()
            may_be_dead = []
            for claim in others:
                if not (claim.writer and claim.is_live(now)):
                    continue
                writer = f"process {claim.writer.pid} on {claim.writer.host}"
                is_new = claim.file.name not in first_seen
                renewed, since = first_seen.setdefault(claim.file.name, (claim.renewed, time.monotonic()))
                if claim.writer.machine == _machine() or claim.renewed != renewed:
                    raise Busy(f"{self._held} is being written by {writer}")
                if is_new:
                    message = "%s was being written by %s; waiting up to %.0f s to see whether it has ended"
                    log.info(message, self._held, writer, EXPIRY_SECONDS)
                # This ends the wait even if the store's clock was set back.
                if time.monotonic() - since < EXPIRY_SECONDS:
                    may_be_dead.append(claim)
            if not may_be_dead:
                for claim in others:
                    _withdraw(claim.file)
                return
            # A writer that only waits posts no claim, so that it keeps nobody else out.
            _withdraw(self._claim)
            time.sleep(_POLL_SECONDS * random.uniform(0.75, 1.25))

    def _keep_renewing(self) -> None:
        renewed = time.monotonic()
        while not self._lost and not self._released.wait(RENEW_SECONDS):
            # If the store stays broken, writing the next batch reports that.
            with contextlib.suppress(OSError), single_attempts():
                self._renew(renewed)
                renewed = time.monotonic()

    def _renew(self, last_renewed: float) -> None:
        if not is_posted(self._claim):
            self._lost = True
            return
        self._post()
        # After an outage, another writer may have removed the claim between the two steps above.
        if time.monotonic() - last_renewed > EXPIRY_SECONDS - RENEW_SECONDS:
            try:
                others, now = self._others()
                self._lost |= any(claim.is_live(now) for claim in others)
            except FarmError:  # A newer farm has posted a claim.
                self._lost = True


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


def is_posted(claim: Location) -> bool:
    """Says whether a claim is there, and has not been withdrawn."""
    try:
        return bool(claim.read())
    except (FileNotFoundError, NotADirectoryError):
        return False


def has_live_writer(run: Location) -> bool:
    """Says whether a living process holds the lease on the run.

    A reader cannot ask the store for the time, so it uses its own clock. No claim is removed on this answer.
    """
    return any(claim.is_live(time.time()) for claim in _claims(run, _PREFIX))


def _withdraw(claim: Location) -> None:
    """Deletes a claim, or empties it in a store that denies deleting."""
    try:
        claim.delete_file()
    except TimeoutError:
        raise
    except OSError:
        claim.write(b"")


def _claims(run: Location, prefix: str) -> list[_Claim]:
    """Returns the claims in a folder. Each is written in one step, so a damaged one has no living writer."""
    found = []
    for file in (run / name for name in run.names() if is_claim(name, prefix)):
        try:
            writer = _writer_of(file)
        except FileNotFoundError:
            continue
        # The time is read second, because opening the file makes an NFS client refresh it.
        if (renewed := file.modified()) is not None:
            found.append(_Claim(file, writer, renewed))
    return found


def _writer_of(claim: Location) -> _Writer | None:
    """Returns None for a damaged claim. A newer farm's claim is an error, because its writer may be alive."""
    try:
        fields = json.loads(claim.read())
    except ValueError:
        return None
    if isinstance(fields, dict) and "format_version" in fields:
        check_version(fields, FORMAT_VERSION, claim)
    try:
        return as_record(_Writer, fields, claim)
    except FarmError:
        return None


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
