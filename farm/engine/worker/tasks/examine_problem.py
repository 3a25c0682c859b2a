"""Analyses a problem and runs its reference, so that the problem's faults are not blamed on an answer."""

from dataclasses import replace

from farm.core import status
from farm.core.candidate import Candidate
from farm.core.rows import Row
from farm.engine.examining import ExamineProblem
from farm.engine.worker.context import Context
from farm.measure.case_inputs import CaseInputs
from farm.measure.contestant import ContestantSpec, Prepare
from farm.measure.local_contestant import LocalContestant
from registry import ParseError, parse_command
from registry.implementation_record import REFERENCE


def run(task: ExamineProblem, context: Context) -> tuple[list[Row], dict[str, str] | None]:
    """Returns the job's row, and the fields that name the problem's case unless the problem is broken."""
    limits = dict.fromkeys(("timeout", "first_call_timeout"), task.seconds)
    build_timeout = max(context.settings.build_timeout, task.seconds)
    context = replace(context, settings=replace(context.settings, build_timeout=build_timeout, **limits))  # type: ignore[arg-type]
    context.enter("analysing the problem", seconds=task.seconds)
    try:
        (signature,) = parse_command(task.op)
    except ParseError as error:
        return [Row(status=status.ERROR, message=str(error))], None
    case = CaseInputs(signature, context, context.settings.seed)
    reference = LocalContestant(case, ContestantSpec(candidate=Candidate("eager", REFERENCE)), context)
    reference.perform(Prepare())
    if reference.row:
        return [reference.row], None
    fields = {name: getattr(signature, name) for name in ("key", "op", "direction", "dtype")}
    return [Row(status=status.OK)], fields | {"command": signature.command()}
