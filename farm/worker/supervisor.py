"""Runs batches on one slot. It imports no torch, and returns crashes and timeouts as rows.

Everything that crosses to the coordinator is plain data, so a farm of another version can still be refused.
"""

import hashlib
import json
import socket
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.cache.shipping import Shelf
from farm.cache.store import Cache
from farm.errors import FarmError
from farm.host.gpus import uncounted_gpus
from farm.jobs import Job
from farm.status import job_status
from farm.version import build
from farm.worker.cores import CoreClaim
from farm.worker.memory import GIB, slot_share
from farm.worker.process import ChildDied, ChildProcess
from farm.worker.variables import private_miopen, vendor_variables

_START_SECONDS = 300.0  # importing torch from a cold network disk is slow
_PROBE_SECONDS = 30.0
_STORE_SECONDS = 20.0


class Supervisor:
    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._generation: int | None = None
        self._cores: CoreClaim | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._shelf = Shelf()

    def start(self, setup: dict[str, Any]) -> dict[str, Any]:
        """The slot's environment and registrations, or why it cannot work."""
        settings = setup["settings"]
        if not setup["gpu"] and settings["device"] == "auto" and (problem := uncounted_gpus()):
            return {"uncounted_gpus": problem}
        self._timeout = settings["timeout"]
        self._cores = CoreClaim(setup["cores"])
        stated = settings["memory_limit"]
        memory_limit = int(stated * GIB) if stated else slot_share(setup["slots_on_node"])
        cpus = self._cores.cpus
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="farm-slot-", ignore_cleanup_errors=True)
            self._variables = private_miopen(Path(self._folder.name)) if setup["gpu"] else {}
        except OSError as error:
            return {"refused": f"cannot make the slot's folder: {error}"}
        self._setup: dict[str, Any] = setup | {
            "cpus": cpus,
            "memory_limit": memory_limit,
            "folder": self._folder.name,
        }
        try:
            child = self._launch()
            self._open_store(setup)  # while the child imports torch
            hello = self._greeting(child)
        except FarmError as error:
            return {"refused": str(error)}
        environment = hello["environment"] | {"host": socket.gethostname(), "cpus": cpus, "farm": build()}
        if setup["gpu"]:
            environment["variables"] = vendor_variables()
        environment["kind"] = setup["kind"] or environment["device"]
        identity = hashlib.sha256(json.dumps(environment, sort_keys=True).encode()).hexdigest()[:12]
        self._columns = {name: environment[name] for name in ("target", "host", "device", "kind", "threads")}
        self._columns["environment"] = identity
        return hello | {"environment": environment, "identity": identity}

    def run(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Runs jobs in order until the batch has taken too long, and stores their rows before returning."""
        rows: list[dict[str, Any]] = []
        reply: dict[str, Any] = {"statuses": [], "seconds": 0.0, "broken": None, "part": None}
        self._shelf.unpack(batch["kernels"])
        started = time.monotonic()
        for fields in batch["jobs"]:
            try:
                self._ready_child(fields["generation"])
                job_started = time.monotonic()
                job_rows = self._run_job(Job(**fields))
            except FarmError as error:
                reply["broken"] = str(error)
                break
            rows += job_rows
            reply["statuses"].append(job_status([row["status"] for row in job_rows]))
            reply["seconds"] += time.monotonic() - job_started
            if time.monotonic() - started > batch["seconds"]:
                break
        if rows and batch["number"] is not None:
            reply["part"] = self._store(batch, rows)
        return reply | {"kernels": self._shelf.new}

    def probe(self, fields: dict[str, Any]) -> dict[str, Any] | None:
        """Runs a job between batches and returns its one record unstored, or None if no child is up."""
        if self._child is None or not self._child.alive:
            return None
        self._child.send(fields)
        try:
            message = self._child.receive(time.monotonic() + _PROBE_SECONDS, _PROBE_SECONDS)
        except ChildDied as death:
            message = {"rows": [{"status": death.status}], "tainted": True}
        if message["tainted"]:
            self._drop_child()
        return message["rows"][0]

    def stop(self) -> None:
        self._drop_child()
        if self._cores:
            self._cores.release()
        if self._folder:
            self._folder.cleanup()

    def _run_job(self, job: Job) -> list[dict[str, Any]]:
        job = job.on(*(self._columns[name] for name in ("target", "device", "threads")))
        rows, failed_parts = [], []
        while True:
            attempt_rows, failed_part = self._attempt(job)
            rows += attempt_rows
            if failed_part is None:
                return rows
            failed_parts.append(failed_part)
            job = replace(job, payload=(job.payload or {}) | {"failed_parts": failed_parts})

    def _attempt(self, job: Job, *, second_try: bool = False) -> tuple[list[dict[str, Any]], int | None]:
        """The rows, and the part of the job that cut it short, if one did."""
        child = self._ready_child(job.generation)
        known = job.row() | self._columns | {"process": child.pid}
        phase, limit, part = "starting the case", self._timeout, None
        deadline = time.monotonic() + limit
        try:
            with nullcontext() if self._setup["cache"] else self._shelf.lent(job, Cache(Path(child.scratch))):
                child.send(job.to_wire())
                while "rows" not in (message := child.receive(deadline, limit)):
                    phase, part = message["phase"], message.get("part", part)
                    known |= message["columns"]
                    if message["seconds"] is not None:
                        limit = message["seconds"]
                        deadline = time.monotonic() + limit
        except ChildDied as death:
            self._drop_child()
            if death.from_outside and not second_try:
                return self._attempt(job, second_try=True)
            message = {"rows": [{"status": death.status, "message": death.message(phase)}], "tainted": True}
        if message["tainted"] or part is not None:
            self._drop_child()
        known["finished_at"] = int(time.time() * 1000)
        return [known | row for row in message["rows"]], part

    def _ready_child(self, generation: int) -> ChildProcess:
        if self._child and (self._generation not in (None, generation) or not self._child.alive):
            self._drop_child()
        child = self._child
        if child is None:
            self._greeting(child := self._launch())
        self._generation = generation
        return child

    def _launch(self) -> ChildProcess:
        try:
            self._child = ChildProcess(self._setup, self._variables)
        except OSError as error:
            raise FarmError(f"cannot start a worker process: {error}") from None
        return self._child

    def _greeting(self, child: ChildProcess) -> dict[str, Any]:
        try:
            hello = child.receive(time.monotonic() + _START_SECONDS, _START_SECONDS)
        except ChildDied as death:
            hello = {"refused": "the worker process " + death.message("starting")}
        if "refused" in hello:
            self._drop_child()
            raise FarmError(hello["refused"])
        return hello

    def _drop_child(self) -> None:
        if self._child:
            self._child.stop()
        self._child = self._generation = None

    def _open_store(self, setup: dict[str, Any]) -> None:
        from farm.store.deadline import within
        from farm.store.lease import claim_location
        from farm.store.location import Location, open_location
        from farm.store.schema import encode_part

        def reachable_run() -> Location | None:
            run = open_location(setup["run"])
            return run if claim_location(run, setup["token"]).exists() else None

        encode_part([])  # pyarrow loads more of itself on first use
        self._run = None
        with suppress(FarmError, OSError):  # the coordinator writes for us
            self._run = within(_STORE_SECONDS, reachable_run) if setup["run"] else None

    def _store(self, batch: dict[str, Any], rows: list[dict[str, Any]]) -> bytes | None:
        """Writes the part, or returns it if this node cannot."""
        from farm.store.deadline import within
        from farm.store.lease import claim_location
        from farm.store.schema import encode_part
        from farm.store.writing import part_location

        part = encode_part(
            [row | {"job": row["job"] + batch["suffix"], "batch": batch["number"]} for row in rows]
        )
        run = self._run if batch["stored"] else None

        def write() -> bytes | None:
            # Without the claim, our coordinator is gone and the run may be someone else's.
            if run is None or not claim_location(run, self._setup["token"]).exists():
                return part
            part_location(run, batch["number"]).write(part)
            return None

        try:
            return within(_STORE_SECONDS, write)
        except OSError:
            self._run = None  # or each batch would wait again
            return part
