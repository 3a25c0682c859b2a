"""Checks and times a kernel in the caller's own process, with the steps that a worker takes."""

import bdb
import contextlib
import statistics
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from farm.core import status
from farm.core.candidate import Candidate
from farm.core.check_result import CheckResult
from farm.core.checks import HARD, PLAIN, Mismatch
from farm.core.config import resolve
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.core.trials import INTERPRETER
from farm.kernels.device import Device
from farm.kernels.devices.cpu.device import Cpu
from farm.measure.caller_state import keeping_callers_state
from farm.measure.case_inputs import CaseInputs
from farm.measure.comparison import are_alike
from farm.measure.contestant import ContestantSpec, Finish, Prepare, Rivals
from farm.measure.failures import failure_columns
from farm.measure.local_contestant import LocalContestant
from farm.measure.turns import take_turns
from farm.measure.workspace import Workspace
from farm.stats.rounds import Player, SampleSet
from farm.stats.samples import Sample
from farm.store.cache.folder import Cache
from registry import Unsupported
from registry.implementation_record import REFERENCE
from registry.implementations import implementation, register_op, temporary_registrations
from registry.problems.case import ProblemCase
from registry.problems.declaring import builder_of
from registry.problems.given import GIVEN_SEEDS, CallersProblem, GivenProblem, as_arguments
from registry.problems.variations import copy_of

_KERNEL = "kernel"
_LEAST_ROUNDS, _LEAST_SECONDS = 7, 0.04
_LEAST_SLOW_ROUNDS, _SLOW_SECONDS = 3, 0.25
_ON_A_VARIATION = (
    "right on the given values, but not on a variation of them: {}; "
    'if only the given values are valid, pass values="plain"'
)
_ONLY_AS_GIVEN = "checked only on the given values, since it fails on a variation of them"
_ADVICE = {
    "give the problem a domain= or pass": "pass domain= or",
    "--values plain": 'values="plain"',
    "--tolerance-scale": "tolerance=",
}
_ONE_AT_A_TIME = threading.RLock()  # The registry and torch's settings belong to the whole process.


def check_here(
    kernel: Callable[..., Any], problem: CallersProblem, *, backward: bool, device: Any, threads: int
) -> CheckResult:
    """Returns the kernel's verdict, and leaves the process as it was."""
    problem.device = place = _choose_place(device, problem.own_device())
    with _ONE_AT_A_TIME, keeping_callers_state(place, (kernel, problem.reference)), temporary_registrations():
        settings = resolve(None, {"threads": threads})
        # An eager kernel has no artifact, so the cache is never opened.
        workspace = Workspace(device=_open_device(place, settings), settings=settings, cache=Cache(Path()))
        workspace.device.pin_settings()
        case = problem.case_of({}, backward=backward)
        register_op(problem.as_op())
        implementation(problem.name, name=_KERNEL)(builder_of(kernel, problem.reference, problem.keywords()))
        implementation(problem.name, name=REFERENCE)(problem.builder())
        if not isinstance(problem, GivenProblem):
            return _Check(problem, case, workspace).run()
        problem.choose_variation(case)
        result = (check := _Check(problem, case, workspace)).run()
        if not check.failed_on_a_variation or "stale answer" in result.message:
            return result
        if problem.values != PLAIN or not check.fails_alike_in_new_memory():
            return replace(result, message=_ON_A_VARIATION.format(result.message))
        # The given tensors may depend on each other, as a backward pass's saved statistics do.
        problem.variation = None
        result = _Check(problem, case, workspace).run()
        return replace(result, message=result.message or _ONLY_AS_GIVEN)


def _choose_place(stated: Any, own: torch.device | None) -> torch.device:
    if stated in (None, "auto"):
        stated = own or ("cuda" if torch.cuda.is_available() else "cpu")
    name = str(stated).replace("gpu", "cuda")
    if name == "cpu":
        return torch.device(name)
    kind, _, index = name.partition(":")
    if kind != "cuda" or not (index or "0").isdigit():
        raise FarmError(f"farm.check runs on cpu or cuda, not on {stated}")
    if int(index or 0) >= torch.cuda.device_count():
        raise FarmError(f"farm.check: torch sees no {name} here")
    return torch.device(kind, int(index) if index else torch.cuda.current_device())


def _open_device(place: torch.device, settings: Settings) -> Device:
    """It does not call `prepare_for_cases`, which changes the allocator for good."""
    if place.type == "cpu":
        return _CallersCpu(settings, psutil.Process().memory_info().rss + psutil.virtual_memory().available)
    from farm.kernels.devices.gpu.device import Gpu

    return Gpu(settings, callers_index=place.index)


class _CallersCpu(Cpu):
    """The caller's program may have threads of its own, whose work must not be added to the kernel's time."""

    def other_threads_seconds(self) -> float:
        return 0.0


class _Check:
    """A _Check runs the kernel and the reference as two contestants, and keeps the evidence of a failure."""

    def __init__(self, problem: CallersProblem, case: ProblemCase, workspace: Workspace) -> None:
        self._problem, self._case, self._workspace = problem, case, workspace
        self._case_inputs = CaseInputs(case, workspace, GIVEN_SEEDS[0])
        self._error: Exception | None = None
        self._failing_inputs: list[Tensor] = []
        self._failing_outputs: list[Any] = []
        self.failed_on_a_variation = False

    def run(self) -> CheckResult:
        """Checks and times the kernel."""
        speedup = None
        try:
            # This runs the builder, which fails for a native kernel that does not compile.
            self._kernel = kernel = self._make_contestant(_KERNEL, self._keep_evidence)
            if kernel.row is None and isinstance(self._problem, GivenProblem):
                self._case_inputs.refuse_if_too_large()
                # The first call has these values too, so the audit must not take them for new ones.
                self._case_inputs.draws_for(kernel.recipe.candidate).main.has_reference = True
            kernel.perform(Prepare())
            if kernel.row is None:
                speedup = self._time_in_turns(kernel)
            row = kernel.row
        except Exception as error:  # A worker would end after such a failure, and report this row.
            _let_debugger_quit(error)
            self._error, row = error, failure_columns(error)
        assert row
        message = row.get("message") or ""
        for for_a_run, for_a_call in _ADVICE.items():
            message = message.replace(for_a_run, for_a_call)
        if row["status"] != status.OK:
            return self._describe_failure(row["status"], message)
        median_us = None if row.get("timer") == INTERPRETER else row.get("median_us")
        return CheckResult(status=status.OK, message=message, median_us=median_us, speedup=speedup)

    def fails_alike_in_new_memory(self) -> bool:
        """Says whether the values caused the failure, and not something that the kernel keeps by address."""
        try:
            result = self._kernel.recipe.program.function(*map(copy_of, self._failing_inputs))
        except Exception as error:
            return type(error) is type(self._error)
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        return len(outputs) == len(self._failing_outputs) and all(
            map(_are_same, outputs, self._failing_outputs)
        )

    def _make_contestant(self, name: str, on_failure: Callable[[Exception], None]) -> LocalContestant:
        spec = ContestantSpec(
            candidate=Candidate.of("eager", name, {}),
            rivals=Rivals.IN_THIS_PROCESS,
            shares_audit_inputs=name == REFERENCE,
        )
        return LocalContestant(self._case_inputs, spec, self._workspace, on_failure)

    def _time_in_turns(self, kernel: LocalContestant) -> float | None:
        """Ends the kernel's contest, and returns its speed-up if the reference has a time too."""
        reference = self._make_contestant(REFERENCE, _let_debugger_quit)
        reference.perform(Prepare())
        sample_sets = take_turns([kernel, reference], _BriefRule())
        if kernel in sample_sets:
            kernel.perform(Finish(sample_sets[kernel]))
        if len(sample_sets) < 2:
            return None
        rounds = zip(sample_sets[reference].samples, sample_sets[kernel].samples, strict=True)
        return statistics.median(base.us / max(own.us, 1e-3) for base, own in rounds)

    def _keep_evidence(self, error: Exception) -> None:
        """Copies the failing call's tensors, before the inputs get other values."""
        _let_debugger_quit(error)
        self._error = error
        if not hasattr(self, "_kernel"):  # The builder has failed, so no call was made.
            return
        draws = self._case_inputs.draws_for(self._kernel.recipe.candidate)
        outputs = error.outputs if isinstance(error, Mismatch) else ()
        self._failing_outputs = [value.clone() if isinstance(value, Tensor) else value for value in outputs]
        is_on_hard_values = self._kernel.columns.get("values") == HARD
        self.failed_on_a_variation = not is_on_hard_values and draws.current.seed not in GIVEN_SEEDS
        if not is_on_hard_values:
            draws.load_inputs(draws.current)  # The kernel may have written to them.
        self._failing_inputs = [copy_of(tensor) for tensor in draws.inputs.drawn()]

    def _describe_failure(self, row_status: str, message: str) -> CheckResult:
        error = None if isinstance(self._error, Mismatch | Unsupported) else self._error
        result = CheckResult(status=row_status, message=message, error=error)
        if not self._failing_inputs:
            return result
        convention, expected = self._case.analysis.convention, None
        with contextlib.suppress(Exception):  # The reference's own failure may be what the result reports.
            reference = convention.adapted(self._problem.reference)
            expected = reference(*map(copy_of, self._failing_inputs))
        return replace(
            result,
            inputs=as_arguments(convention.template, self._failing_inputs[: convention.count]),
            actual=_one_or_all(self._failing_outputs),
            expected=_one_or_all(expected) if isinstance(expected, tuple | list) else expected,
        )


def _are_same(one: Any, other: Any) -> bool:
    return isinstance(one, Tensor) and isinstance(other, Tensor) and are_alike(one, other)


def _one_or_all(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _let_debugger_quit(error: Exception) -> None:
    """A debugger's `quit` raises an exception inside the kernel, and pytest's debugger raises one of its own."""
    if isinstance(error, bdb.BdbQuit) or type(error).__module__ == "_pytest.outcomes":
        raise error


@dataclass
class _BriefRule:
    """This rule stops all players together, as soon as a median means something."""

    _started: float = 0.0

    def start(self, now: float) -> None:
        self._started = now

    def end_round(self, running: Mapping[Player, list[Sample]], now: float) -> dict[Player, SampleSet]:
        rounds, seconds = min(map(len, running.values())), now - self._started
        least_rounds = _LEAST_SLOW_ROUNDS if seconds >= _SLOW_SECONDS else _LEAST_ROUNDS
        if rounds < least_rounds or seconds < _LEAST_SECONDS:
            return {}
        return {player: SampleSet(samples, "max_time") for player, samples in running.items()}
