"""Holds one contestant for another process, and performs the steps that it sends."""

import random

import torch

from farm.core.rows import Row
from farm.engine.worker.cases import parse_case
from farm.engine.worker.context import Context
from farm.engine.worker.helpers import make_contestant
from farm.engine.worker.remote_contestant import ServeContestant
from farm.host.replies import StepResult
from farm.measure.case_inputs import CaseInputs
from farm.measure.local_contestant import LocalContestant

_MOST_PADDING_BYTES = 1 << 20


def run(task: ServeContestant, context: Context) -> list[Row]:
    """Returns the contestant's row once it has ended."""
    _padding = _allocate_padding()
    case = CaseInputs(parse_case(task.command, task.key), context, task.seed, task.second_seed)
    contestant = (LocalContestant if task.is_helper else make_contestant)(case, task.spec, context)
    result = None
    while contestant.row is None:
        context.parent.send(StepResult(result))
        result = contestant.perform(context.parent.receive())
    return [contestant.row]


def _allocate_padding() -> list[torch.Tensor]:
    """Moves later allocations by a random distance.

    All forks of a template would otherwise place their tensors alike, and a favourable place would look like a gain
    in every pair.
    """
    sizes = random.SystemRandom().choices(range(_MOST_PADDING_BYTES), k=3)
    return [torch.empty(size, dtype=torch.uint8) for size in (*sizes, *(size >> 8 for size in sizes))]
