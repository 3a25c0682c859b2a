"""A check is a generator that yields jobs and is sent their rows. This module makes the jobs and runs the checks.

A run's scheduler gives a job to any free slot, and sends a failed one elsewhere. A check must stay on its own
slot, so its jobs go to that slot's supervisor directly, in the batches that the scheduler would send.
"""

import contextlib
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeVar

from farm.core import status
from farm.core.candidate import Candidate
from farm.core.formatting import first_line
from farm.core.jobs import CaseJob, Job
from farm.core.rows import Row
from farm.core.tasks import Measure, Task
from farm.engine.case_jobs import case_job
from farm.engine.cluster import SlotLost
from farm.engine.memory_sink import MemorySink
from farm.engine.messages import Batch, BatchReply
from farm.engine.pool import SlotPool
from farm.engine.slot import Slot
from farm.inputs.workload import Case
from registry import parse_command

Result = TypeVar("Result")


class JobResult(NamedTuple):
    """A JobResult holds a job's row, and the value of a task that measures no case."""

    row: Row
    value: Any = None


Steps = Generator[Job, JobResult, Result]

_POLL_SECONDS = 0.2
_MEASURE = Measure()


class CheckFailed(Exception):
    """A row is not what the check needs. The message says what was seen."""


class SlotUnusable(CheckFailed):
    """The slot was lost or it hangs, so its other checks cannot run."""


def make_job(command: str, implementation: str = "", task: Task = _MEASURE, **knobs: Any) -> CaseJob:
    """Makes the job for a command line that has exactly one case."""
    (signature,) = parse_command(command)
    case = Case.of(signature, count=1, file="self-test", line=0)
    return case_job(case, 0, "self-test", task=task, candidate=Candidate.of("eager", implementation, knobs))


def square_product(size: int, verb: str = "gemm") -> str:
    """Gives the command for a product of two square matrices."""
    return f"{verb} -m {size} -n {size} -k {size}"


def run_expecting(expected: str, job: CaseJob) -> Steps[Row]:
    """Runs a job and returns its row. Any other status than the expected one fails the check."""
    return expect_status(expected, (yield job).row)


def expect_status(expected: str, row: Row) -> Row:
    """Returns the row if it has the expected status, and else fails the check."""
    if row["status"] != expected:
        raise CheckFailed(f"{_name_job(row)} gave {describe_row(row)}, where {expected} is right")
    return row


def shortest_us(row: Row) -> float:
    """Returns the shortest sample of an `ok` row."""
    assert row["min_us"] is not None
    return row["min_us"]


def _name_job(row: Row) -> str:
    return f"{row['op']} in {row['dtype']}" if row.get("op") else row["job"]


def describe_row(row: Row) -> str:
    """Gives a row's status and the start of its message."""
    return row["status"] + (f" ({first_line(row['message'])})" if row["message"] else "")


def run_on_slots(pool: SlotPool, programs: Mapping[Slot, Steps[None]]) -> None:
    """Runs each slot's steps to their end. The slots work at the same time, on one job each."""

    def advance(slot: Slot, outcome: JobResult | SlotUnusable | None) -> None:
        steps: Any = programs[slot]
        with contextlib.suppress(StopIteration):
            job = steps.throw(outcome) if isinstance(outcome, SlotUnusable) else steps.send(outcome)
            batch = Batch(jobs=[job], number=0, suffix="", seconds=0.0, may_write=False, kernels={})
            slot.batches.append((batch, pool.cluster.call(slot.actor, "run", batch)))

    for slot in programs:
        advance(slot, None)
    while any(slot.batches for slot in programs):
        for slot, reply in pool.poll(_POLL_SECONDS):
            slot.batches.popleft()
            advance(slot, _read_reply(reply))


def _read_reply(reply: BatchReply | SlotLost) -> JobResult | SlotUnusable:
    if isinstance(reply, SlotLost):
        return SlotUnusable(f"the slot was lost: {reply}")
    if reply.broken or not reply.part:
        return SlotUnusable(f"the slot cannot go on: {first_line(reply.broken)}")
    sink = MemorySink()
    sink.write_parts({0: reply.part})
    ((name, row),) = sink.rows.items()
    if row["status"] == status.TIMEOUT:
        return SlotUnusable(f"{_name_job(row)} gave {describe_row(row)}")
    return JobResult(row, reply.values.get(name))
