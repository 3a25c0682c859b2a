"""Checks an answer to a problem, and times it in turns with the problem's reference.

The two share a process and their inputs, so that neither gains from where those lie in memory. The reference goes
first: its expected outputs, and a record of all that it runs, exist before the answer is imported.
"""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from farm.core import status
from farm.core.candidate import Candidate
from farm.core.checks import Mismatch
from farm.core.rows import Row
from farm.core.tasks import OF_REFERENCE, cannot_be_judged
from farm.kernels.clocks import perf_counter
from farm.measure import contestant as steps
from farm.measure.answer_limit import AnswerLimit
from farm.measure.case_inputs import CaseInputs
from farm.measure.contestant import ContestantSpec, Part, Result, Rivals, Step
from farm.measure.failures import failure_columns
from farm.measure.local_contestant import LocalContestant
from farm.measure.shared_weights import share_weights
from farm.measure.stray_threads import StrayThreads
from farm.measure.tampering import TamperGuard
from farm.measure.turns import TurnTaker, take_turns
from farm.measure.workspace import Workspace
from farm.stats.samples import Sample, times_of
from farm.stats.speedup import SpeedupRule, speedup_of
from farm.stats.stalls import net_times
from registry import Signature, Unsupported
from registry.implementation_record import REFERENCE

_MOST_SLOWDOWN = 3.0  # A busy machine alone slows a call by less than this, once its waits are left out.
_GUARDED_STEPS = (steps.Prepare, steps.AuditSamples, steps.MeasureOwnShare)
_FAILED_LATER = "the reference passed by itself, but failed once the answer was loaded"


def judge_answer(
    signature: Signature,
    candidate: Candidate,
    workspace: Workspace,
    seed: int,
    first_call_timeout: float | None = None,
) -> Row:
    """Returns the answer's row. Like a contestant, it raises a failure that leaves the process unfit for use.

    A `first_call_timeout` takes the place of that setting. It grows if the problem's own model is slow to make.
    """
    limit = AnswerLimit(workspace)
    workspace = replace(workspace, report=limit.report)
    try:
        with limit.paused("checking the reference"):
            workspace.enter("checking the reference", role=OF_REFERENCE)
            case = CaseInputs(signature, workspace, seed)
            reference = _Reference(case, candidate, workspace, limit)
    except Exception as error:
        return cannot_be_judged(failure_columns(error))
    finally:
        workspace.enter("starting the case", role=None)
    if first_call_timeout:
        seconds = max(first_call_timeout, int(_MOST_SLOWDOWN * reference.loading_seconds))
        workspace = replace(workspace, settings=replace(workspace.settings, first_call_timeout=seconds))
    answer = _Answer(case, candidate, workspace, reference)
    for step in (steps.Prepare(), steps.CheckFurther()):
        answer.perform(step)
    if answer.row:
        return answer.row
    _own_weights = share_weights(reference.function, answer.contestant.recipe.program.function)
    rivals: list[TurnTaker] = [reference, answer]
    sample_sets = take_turns(rivals, SpeedupRule(workspace.settings))
    if answer.row:
        return answer.row
    if reference.row:
        return answer.contestant.columns | cannot_be_judged(reference.row, _FAILED_LATER)
    own_share = answer.perform(steps.MeasureOwnShare())
    answer.perform(steps.Finish(sample_sets[answer]))
    assert answer.row
    if answer.row["status"] != status.OK:
        return answer.row
    row = answer.row | {"own_share": own_share}
    samples = sample_sets[reference].samples
    if doubt := reference.doubt_about(samples, row["timer"]):
        return row | {"message": "; ".join(filter(None, (row["message"], f"no speed-up is given: {doubt}")))}
    speedup = speedup_of(samples, sample_sets[answer].samples)
    return row | {
        "speedup": speedup.ratio,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "reference_us": statistics.median(times_of(samples)),
    }


class _Reference:
    """A _Reference passes steps to the reference's contestant, outside the answer's time limit."""

    def __init__(self, case: CaseInputs, answer: Candidate, workspace: Workspace, limit: AnswerLimit) -> None:
        """Checks and times the reference by itself, and raises its failure."""
        self._limit, errors = limit, list[Exception]()
        self._device = workspace.device
        case.refuse_if_too_large()
        draws = case.draws_for(answer)
        spec = ContestantSpec(
            candidate=Candidate("eager", REFERENCE), rivals=Rivals.IN_THIS_PROCESS, part=Part.REFERENCE
        )
        silent = replace(workspace, report=lambda phase: None)
        started = perf_counter()
        self._contestant = contestant = LocalContestant(case, spec, silent, errors.append)
        self.loading_seconds = perf_counter() - started
        contestant.perform(steps.Prepare())
        self._alone, self._timer = (
            contestant.perform(steps.TakeSample()),
            contestant.perform(steps.GetTimer()),
        )
        if errors:
            raise errors[0]

        self.function = contestant.recipe.program.function

        def call() -> None:
            draws.inputs.restore()
            self.function(*draws.inputs.tensors)

        self.strays, guard = StrayThreads(), TamperGuard(call)
        # The methods are bound now, so that an answer cannot replace them.
        self.check_reference, self.check_everything = guard.check_reference, guard.check_everything
        draws.around_reference = self._computing_expected_values

    @property
    def row(self) -> Row | None:
        """Returns the contestant's row, or None until it has ended."""
        return self._contestant.row

    def perform(self, step: Step[Result]) -> Result | None:
        """Performs the step, and returns its result. It returns None if the contestant has ended."""
        with self._running("timing the reference", type(step)):
            is_turn = isinstance(step, steps.TakeSample)
            if is_turn:
                self.start_turn()
            with self.strays.watching_turn() if is_turn else nullcontext():
                return self._contestant.perform(step)

    def start_turn(self) -> None:
        """This cools the caches and tidies the heap, so it must come before the turns of both."""
        self.check_reference()
        self._device.restore_allocator()

    def doubt_about(self, samples: list[Sample], timer: str | None) -> str | None:
        """Returns why these samples may not show the reference's true time, or None."""
        if self.strays.have_disturbed:
            return "the answer's threads went on running while the reference was timed"
        if self._alone and timer == self._timer:
            slowdown = min(net_times(samples)) / max(self._alone.us, 1e-9)
            if slowdown > _MOST_SLOWDOWN:
                return f"the reference took {slowdown:.1f} times as long as before the answer was loaded"
        return None

    @contextmanager
    def _computing_expected_values(self) -> Iterator[None]:
        with self._running("computing the expected values"):
            self.check_reference()
            yield

    @contextmanager
    def _running(self, phase: str, kind: type | None = None) -> Iterator[None]:
        """Neither the time of the block nor an exception of the reference in it counts against the answer."""
        with self._limit.paused(phase, kind):
            try:
                yield
            except (Mismatch, Unsupported):
                raise
            except Exception as error:
                raise Unsupported(
                    cannot_be_judged(failure_columns(error), _FAILED_LATER)["message"]
                ) from None


class _Answer:
    """An _Answer passes steps to the answer's contestant, and checks that they have changed nothing else."""

    def __init__(
        self, case: CaseInputs, candidate: Candidate, workspace: Workspace, reference: _Reference
    ) -> None:
        """Imports the answer."""
        self._reference = reference
        spec = ContestantSpec(candidate=candidate, rivals=Rivals.IN_THIS_PROCESS, part=Part.ANSWER)
        self.contestant = LocalContestant(case, spec, workspace)
        if self.row is None:
            reference.check_everything()

    @property
    def row(self) -> Row | None:
        """Returns the contestant's row, or None until it has ended."""
        return self.contestant.row

    def perform(self, step: Step[Result]) -> Result | None:
        """Performs the step, and returns its result. It returns None if the contestant has ended."""
        reference = self._reference
        is_turn = isinstance(step, steps.TakeSample)
        if is_turn:
            reference.start_turn()
        result = self.contestant.perform(step)
        if is_turn:
            reference.strays.let_settle()
        elif type(step) in _GUARDED_STEPS and (self.row is None or self.row["status"] == status.OK):
            reference.check_everything()
        return result
