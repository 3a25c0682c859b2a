"""Runs a list of jobs to the end on a pool of slots."""

import functools
import importlib
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from farm.core import status
from farm.core.errors import FarmError
from farm.core.jobs import Job, kind_suffix
from farm.core.manifest import TakenOut
from farm.core.progress import Progress, ProgressCallback
from farm.core.rows import Row
from farm.engine.admission import Refusal
from farm.engine.ceilings import Ceilings
from farm.engine.cluster import NodeLost, SlotLost
from farm.engine.demand import ANY_KIND
from farm.engine.lane import Lane
from farm.engine.memory_sink import MemorySink
from farm.engine.messages import Batch, BatchReply
from farm.engine.patience import Patience
from farm.engine.pool import News, SlotPool
from farm.engine.queue import BATCH_SECONDS, MAX_LOSSES, MAX_NODE_LOSSES, JobQueue, ProgressCounter
from farm.engine.quiet_machine import MachineUse, must_run_alone
from farm.engine.slot import Slot, Stage
from farm.store.runs.schema import encode_part
from farm.store.runs.writing import RunWriter

POLL_SECONDS = 0.2
_BATCHES_IN_FLIGHT = 2
FAILURES_BEFORE_CANARY = 3
# If more work than this is left, the run asks an autoscaler for more nodes.
SCALE_UP_AFTER_SECONDS = 60.0


class Scheduler:
    """A Scheduler sends batches of jobs to the slots of a pool until every job has rows.

    It requeues the jobs of a lost slot. If a slot fails several jobs in a row, the scheduler tests it with a
    job that has passed before (a canary), and stops using the slot if that job fails too.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        earlier: dict[str, str],
        kinds: Iterable[str],
        *,
        pool: SlotPool,
        sink: RunWriter | MemorySink,
        on_progress: ProgressCallback | None,
    ) -> None:
        """`earlier` holds the status of each finished job, and the scheduler adds to it.

        `kinds` are the kinds of device that the run has used so far.
        """
        self._jobs, self._earlier = jobs, earlier
        self._pool, self._sink, self._settings, self._on_progress = pool, sink, pool.settings, on_progress
        self._counter = ProgressCounter()
        self._ceilings = Ceilings(jobs, pool.cluster, sink) if isinstance(sink, RunWriter) else None
        self._lanes: dict[str, Lane] = {}
        self._first_kind = Patience(pool, ANY_KIND)
        self._jobs_of_any_kind = sum(job.kind is None for job in jobs) if pool.settings.each_kind else 0
        # A kind that a job names needs its lane even while it has no slot, as after its slots were given back.
        named = sorted({job.kind for job in jobs if job.kind})
        for kind in (*kinds, *named) if pool.settings.each_kind else [ANY_KIND]:
            self._lane(kind)

    def run(self) -> int:
        """Runs the jobs until all have rows, and returns the number of jobs in the plan."""
        with self._pool.in_use():
            self._run_until_finished()
        if names := [
            getattr(job, "command", job.id) for lane in self._lanes.values() for job in lane.queue.set_aside
        ]:
            raise FarmError(
                f"{MAX_NODE_LOSSES} nodes were lost while they ran {names[0]}, so it was not tried on another "
                f"({len(names)} left undone in all)\n--resume continues this run"
            )
        return self._counter.progress(0).total

    def _run_until_finished(self) -> None:
        while True:
            progress = self._counter.progress(len(self._pool.in_stage(Stage.READY)))
            if self._on_progress:
                self._on_progress(progress)
            grow = not progress.slots or self._seconds_left(progress) > SCALE_UP_AFTER_SECONDS
            self._pool.scale(self._jobs_left(), grow=grow)
            self._dispatch()
            if self._is_finished():
                if self._ceilings:
                    self._ceilings.collect()
                return
            self._check_for_starvation()
            if self._pool.in_stage(Stage.STARTING):
                # Summing up a run needs pandas, and the coordinator has nothing to do while a slot imports torch.
                importlib.import_module("pandas")
            outcomes = self._poll()
            self._sink.write_parts(_parts_in(outcomes))
            for slot, outcome in outcomes:
                if isinstance(outcome, SlotLost):
                    self._slot_lost(slot, outcome)
                else:
                    self._batch_returned(slot, outcome)

    def _poll(self) -> list[News]:
        return self._pool.poll(POLL_SECONDS)

    def _seconds_left(self, progress: Progress) -> float:
        return progress.seconds_left or 0.0

    def _lane(self, kind: str) -> Lane:
        if kind not in self._lanes:
            suffix = kind_suffix(kind)
            jobs = [job for job in self._jobs if job.kind in (None, kind)]
            missing = [job for job in jobs if job.id + suffix not in self._earlier]
            done = [self._earlier[job.id + suffix] for job in jobs if job.id + suffix in self._earlier]
            self._counter.expect(missing, done)
            # A closure over this scheduler would form a cycle, and keep all jobs in memory while the run is compacted.
            queue = JobQueue(missing, functools.partial(must_run_alone, pool=self._pool))
            self._lanes[kind] = Lane(kind, queue, Patience(self._pool, kind))
        return self._lanes[kind]

    def _lane_of(self, slot: Slot) -> Lane:
        return self._lane(slot.environment.kind if self._settings.each_kind else "")

    def _serving(self, lane: Lane) -> list[Slot]:
        return [slot for slot in self._pool.in_stage(Stage.READY) if self._lane_of(slot) is lane]

    def _jobs_left(self) -> dict[str, int]:
        """Returns how many jobs of each kind are waiting or running."""
        running: Counter[str] = Counter()
        for slot in self._pool.in_stage(Stage.READY, Stage.SILENT):
            running[self._lane_of(slot).kind] += sum(len(batch.jobs) for batch, _ in slot.batches)
        left = {kind: len(lane.queue) + running[kind] for kind, lane in self._lanes.items()}
        return {ANY_KIND: self._jobs_of_any_kind} | left

    def _is_finished(self) -> bool:
        if any(lane.queue for lane in self._lanes.values()) or any(slot.batches for slot in self._pool.slots):
            return False
        return not (self._jobs_of_any_kind and (not self._lanes or self._pool.expects_slots))

    def _dispatch(self) -> None:
        ready = self._pool.in_stage(Stage.READY)
        slots = len(self._pool.in_stage(Stage.READY, Stage.STARTING))
        machines = MachineUse(self._pool, self._ceilings.probing_slots() if self._ceilings else ())
        for depth in range(_BATCHES_IN_FLIGHT):
            for slot in ready:
                lane = self._lane_of(slot)
                if len(slot.batches) != depth or (slot.batches and slot.batches[0][0].number is None):
                    continue
                if not machines.allows(slot, lane.queue.next_job):
                    continue
                if lane.canary and self._is_suspect(slot, lane):
                    if not slot.batches:
                        generation = (slot.failures or [lane.canary])[-1].generation
                        self._send(slot, [replace(lane.canary, generation=generation)], None)
                # Near the end, a job queued behind a busy slot would keep an idle one waiting.
                elif len(lane.queue) > depth * slots:
                    self._send(slot, lane.queue.take(slots), self._sink.next_batch())
                if slot.batches:
                    machines.note_work(slot)

    def _is_suspect(self, slot: Slot, lane: Lane) -> bool:
        """Says whether the slot should be tested with the canary before it gets more jobs."""
        last_chance = not lane.queue and not slot.has_passed
        enough = 1 if last_chance else FAILURES_BEFORE_CANARY
        if len(slot.failures) < enough:
            return False
        # The last device is kept. One that was given back can return, so it counts as another.
        return len(self._serving(lane)) > 1 or lane.kind in self._pool.given_back

    def _send(self, slot: Slot, jobs: list[Job], number: int | None) -> None:
        self._counter.start_clock()
        batch = Batch(
            jobs=jobs,
            number=number,
            suffix=self._lane_of(slot).suffix,
            seconds=2 * BATCH_SECONDS,
            may_write=isinstance(self._sink, RunWriter),
            kernels=self._pool.cache.pack(jobs, slot.kernels) if self._pool.cache else {},
        )
        slot.batches.append((batch, self._pool.cluster.call(slot.actor, "run", batch)))

    def _batch_returned(self, slot: Slot, reply: BatchReply) -> None:
        (batch, _), lane, statuses = slot.batches.popleft(), self._lane_of(slot), reply.statuses
        if self._pool.cache:
            self._pool.cache.keep(reply.kernels)
        if batch.number is None:
            if reply.broken:
                self._take_out(slot, reply.broken)
            else:
                self._canary_returned(slot, statuses[0])
            return
        if isinstance(self._sink, MemorySink):
            self._sink.values |= reply.values
        elif reply.row_count:
            self._sink.acknowledge(batch.number, reply.row_count)
        ran = batch.jobs[: len(statuses)]
        lane.queue.observe(ran, reply.seconds)
        lane.queue.put_back(batch.jobs[len(ran) :])
        for job, outcome in zip(ran, statuses, strict=True):
            self._finish(job, lane, outcome)
            if outcome == status.OK:
                slot.has_passed = True
                slot.failures.clear()
                if lane.canary is None or job.cost < lane.canary.cost:
                    lane.canary = job
            elif outcome in status.FAILURES:
                slot.failures.append(job)
        if reply.broken:
            self._take_out(slot, reply.broken)
        elif self._ceilings and status.OK in statuses:
            self._ceilings.offer(slot)

    def _canary_returned(self, slot: Slot, outcome: str) -> None:
        if outcome in status.FAILURES:
            self._take_out(slot, "it fails everything, even a case that passed before")
        else:
            slot.failures.clear()

    def _finish(self, job: Job, lane: Lane, outcome: str) -> None:
        self._counter.finish(job, outcome)
        self._earlier[job.id + lane.suffix] = outcome

    def _take_out(self, slot: Slot, reason: str) -> None:
        """Stops using a device. The jobs that it failed since its last pass run again on another device."""
        queue = self._lane_of(slot).queue
        if isinstance(self._sink, RunWriter):
            device = TakenOut(slot.identity, str(slot), reason)
            self._sink.update(taken_out=[*self._sink.manifest.taken_out, device])
        while slot.batches:
            queue.put_back(slot.batches.pop()[0].jobs)
        given_up = {job.id for job in queue.put_back_after_loss(slot.failures)}
        for job in slot.failures:
            if job.id not in given_up:
                self._counter.reopen(job)
        self._pool.park(slot, Refusal(reason))

    def _slot_lost(self, slot: Slot, loss: SlotLost) -> None:
        lane = self._lane_of(slot)
        running, *queued = (batch.jobs if batch.number is not None else [] for batch, _ in slot.batches)
        for jobs in queued:
            lane.queue.put_back(jobs)
        if isinstance(loss, NodeLost):
            lane.queue.put_back_after_node_loss(running)
        elif given_up := lane.queue.put_back_after_loss(running):
            cause = f"the slot was lost all {MAX_LOSSES} times that this case was sent to one; last, {loss}"
            self._give_up(slot, given_up, cause)

    def _give_up(self, slot: Slot, jobs: Sequence[Job], cause: str) -> None:
        """Ends the jobs with rows that say why no slot has finished them."""
        lane, number = self._lane_of(slot), self._sink.next_batch()
        columns: Row = slot.environment.columns(slot.identity) | {
            "status": status.ERROR,
            "message": cause,
            "finished_at": int(time.time() * 1000),
            "batch": number,
        }
        rows = [job.row() | columns | {"job": job.id + lane.suffix} for job in jobs]
        self._sink.write_parts({number: encode_part(rows)})
        if isinstance(self._sink, RunWriter):
            self._sink.acknowledge(number, len(rows))
        for job in jobs:
            self._finish(job, lane, status.ERROR)

    def _check_for_starvation(self) -> None:
        if not self._lanes:  # With --each-kind, there is no lane until the first slot reports its kind.
            self._first_kind.check(is_served=False)
        for lane in list(self._lanes.values()):
            if (is_served := bool(self._serving(lane))) or self._has_waiting_jobs(lane):
                lane.patience.check(is_served=is_served)

    def _has_waiting_jobs(self, lane: Lane) -> bool:
        return bool(lane.queue)


def _parts_in(outcomes: Iterable[tuple[Slot, BatchReply | SlotLost]]) -> dict[int, bytes]:
    """Returns the rows that slots could not store themselves, by batch number."""
    return {
        number: outcome.part
        for slot, outcome in outcomes
        if isinstance(outcome, BatchReply)
        and outcome.part
        and (number := slot.batches[0][0].number) is not None
    }
