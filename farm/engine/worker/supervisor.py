"""Runs batches on one slot. It imports no torch, and returns crashes and timeouts as rows."""

import hashlib
import os
import socket
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.core.environment import Environment
from farm.core.errors import FarmError
from farm.core.jobs import Job, Launch
from farm.core.status import TIMEOUT, job_status
from farm.core.version import build
from farm.engine.cache_transfer import SlotCache
from farm.engine.messages import Batch, Ready, Refused, Reply, SlotSetup
from farm.engine.worker.template import Template
from farm.host import numa
from farm.host.cores import CoreClaim
from farm.host.memory import GIB, slot_share
from farm.host.process import ChildDied, ChildProcess
from farm.kernels.devices import device_type, uncounted_accelerators
from farm.store.cache.folder import Cache

_PROBE_SECONDS = 30.0


class Supervisor:
    def __init__(self) -> None:
        self._template: Template | None = None
        self._generation: int | None = None
        self._is_used = False
        self._cores: CoreClaim | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._cache = SlotCache()

    def start(self, setup: SlotSetup) -> Ready | Refused:
        device, stated = device_type(setup.device), setup.settings.memory_limit
        fell_back_to_cpu = setup.settings.device == "auto" and not device.is_accelerator
        if fell_back_to_cpu and (problem := uncounted_accelerators()):
            return Refused(problem, stops_run=True)  # or other nodes' CPUs would be measured in their place
        # Only a worker can tell which GPU this is. Cores that were claimed before then would be in other slots' way.
        claims_later = device.is_accelerator and numa.has_several_nodes()
        self._cores = None if claims_later else CoreClaim(setup.cores)
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="farm-slot-", ignore_cleanup_errors=True)
            self._variables = device.variables(Path(self._folder.name), os.environ)
            self._setup = replace(
                setup,
                cpus=self._cores.cpus if self._cores else (),
                memory_limit=int(stated * GIB) if stated else slot_share(setup.slots_on_node),
                folder=self._folder.name,
                stated_variables={name: os.environ.get(name) for name in self._variables},
            )
            self._template = Template(self._setup, Launch(), self._variables)
            from farm.engine.worker.parts import PartWriter  # pyarrow loads while the child imports torch

            self._parts = PartWriter(setup.run, setup.token)
            hello = self._fork(self._template)
            self._setup = replace(self._setup, free_device_bytes=hello["free_device_bytes"])
            if claims_later:
                self._move_to_node(hello["environment"].get("numa_node"))
        except (FarmError, OSError) as error:
            return Refused(str(error))
        self._environment = environment = Environment(
            **hello["environment"],
            kind=setup.kind or hello["environment"]["device"],
            host=socket.gethostname(),
            cpus=list(self._setup.cpus),
            farm=build(),
            variables={
                name: each for name, each in sorted(os.environ.items()) if name.startswith(device.recorded)
            },
        )
        self._identity = hashlib.sha256(repr(environment).encode()).hexdigest()[:12]
        return Ready(environment, self._identity, hello["registrations"])

    def _move_to_node(self, node: int | None) -> None:
        """Claims cores near the device, and starts a worker whose threads and memory are there from the start."""
        self._cores = CoreClaim(self._setup.cores, () if node is None else numa.cpus_of(node))
        self._setup = replace(self._setup, cpus=self._cores.cpus)
        self._replace_worker(Launch())

    def run(self, batch: Batch) -> Reply:
        """Runs jobs in order until the batch has taken too long, and stores their rows before returning."""
        rows: list[dict[str, Any]] = []
        reply, started = Reply(), time.monotonic()
        self._cache.unpack(batch.kernels)
        for job in batch.jobs:
            try:
                self._ready_child(job)
                job_started = time.monotonic()
                job_rows = self._run_job(job.on(self._environment.place))
            except FarmError as error:
                reply.broken = str(error)
                break
            rows += job_rows
            reply.statuses.append(job_status([row["status"] for row in job_rows]))
            reply.seconds += time.monotonic() - job_started
            if time.monotonic() - started > batch.seconds:
                break
        reply.answers = {row["job"] + batch.suffix: row.pop("answer") for row in rows if "answer" in row}
        if rows and batch.number is not None:
            reply.part = self._parts.store(batch, rows)
        reply.kernels = self._cache.new
        return reply

    def probe(self, job: Job) -> dict[str, Any] | None:
        """Runs a job between batches and returns its one record unstored, or None if no child has the device."""
        if (
            self._template is None
            or not (child := self._template.process).alive
            or not self._setup.uses_device
        ):
            return None
        child.send(job)
        try:
            message = child.receive(time.monotonic() + _PROBE_SECONDS, _PROBE_SECONDS)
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
        rows = []
        while True:
            attempt_rows, failed_part = self._attempt(job)
            rows += attempt_rows
            if failed_part is None:
                return rows
            job = replace(job, failed_parts=(*job.failed_parts, failed_part))

    def _attempt(self, job: Job, *, second_try: bool = False) -> tuple[list[dict[str, Any]], int | None]:
        """The rows, and the part of the job that cut it short, if one did."""
        child = self._ready_child(job)
        was_used, self._is_used = self._is_used, True
        known = job.row() | self._environment.columns(self._identity) | {"process": child.pid}
        phase, limit, part = "starting the case", self._setup.settings.timeout, None
        deadline = time.monotonic() + limit
        try:
            with nullcontext() if self._setup.cache else self._cache.lent(job, Cache(Path(child.scratch))):
                child.send(job)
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
            row = {"status": death.status, "message": death.message(phase)}
            message = {"rows": [row], "tainted": True, "inheritable": death.status != TIMEOUT}
        if was_used and message["inheritable"]:  # an earlier job may have kept memory, or damaged it
            self._drop_child()
            return self._attempt(job, second_try=second_try)
        if message["tainted"] or part is not None:
            self._drop_child()
        known["finished_at"] = int(time.time() * 1000)
        return [known | row for row in message["rows"]], part

    def _ready_child(self, job: Job) -> ChildProcess:
        # A process cannot give its context on a GPU back, so a task that needs none gets a new worker.
        uses_device = job.task.uses_device or not device_type(self._setup.device).is_accelerator
        is_suitable = uses_device == self._setup.uses_device and self._generation in (None, job.generation)
        template = self._live_template(job.launch)
        if template is None or not is_suitable:
            self._setup = replace(self._setup, uses_device=uses_device)
            template = self._replace_worker(job.launch)
        self._generation = job.generation
        return template.process

    def _live_template(self, launch: Launch) -> Template | None:
        template = self._template
        return template if template and template.launch == launch and template.process.alive else None

    def _replace_worker(self, launch: Launch) -> Template:
        template = self._live_template(launch)
        if template is None or not template.retire_worker():
            self._drop_child()
            template = self._template = Template(self._setup, launch, self._variables)
        self._fork(template)
        return template

    def _fork(self, template: Template) -> dict[str, Any]:
        self._is_used = False
        try:
            return template.fork(self._setup)
        except FarmError:
            self._drop_child()
            raise

    def _drop_child(self) -> None:
        if self._template:
            self._template.process.stop()
        self._template = self._generation = None
