"""Builds, checks and times one kernel in this process. Every command's checks and times come from here."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from farm.core import status
from farm.core.checks import PLAIN, Mismatch
from farm.core.loaded_files import as_column
from farm.core.rows import Row
from farm.core.trials import DUPLICATE, INTERPRETER
from farm.host.file_watch import loaded_files
from farm.host.replies import Phase
from farm.kernels.building import build
from farm.kernels.clocks import perf_counter
from farm.kernels.failed_checks import record_failed_check
from farm.kernels.kernel import Kernel
from farm.kernels.native.context import Building, building_for
from farm.kernels.native.refused_builds import refused_builds_raised
from farm.kernels.recipe import Recipe
from farm.kernels.vendor_searches import prepare_search
from farm.measure import contestant as steps
from farm.measure.case_inputs import CaseInputs
from farm.measure.checked_call import CheckedCall
from farm.measure.contestant import Contestant, ContestantSpec, Part, Result, Rivals, Step
from farm.measure.control import control_for
from farm.measure.core_waits import CoreWaits
from farm.measure.direct_call import called_directly
from farm.measure.failures import damages_process, failure_columns
from farm.measure.first_call import FirstCall
from farm.measure.further_checks import check_on_changing_values, check_on_unusual_values
from farm.measure.loading import load_answer, load_candidate
from farm.measure.memory import TooLarge
from farm.measure.ok_row import ok_columns
from farm.measure.own_share import own_share
from farm.measure.sampler import Sampler
from farm.measure.timer_choice import TimerChoice
from farm.measure.turns import garbage_collection_paused
from farm.measure.workspace import Workspace
from farm.stats.rounds import SampleSet, run_rounds
from farm.stats.samples import Sample
from farm.stats.speedup import MOST_TIME_FACTOR
from farm.stats.steady_rule import SteadyRule
from farm.store.cache.cached_kernel import FailedCheck
from registry import Unsupported
from registry.implementations import EMULATED

Value = TypeVar("Value")


class LocalContestant(Contestant):
    """A LocalContestant runs its kernel in this process. Making one runs the implementation's builder.

    A failure of the kernel becomes the contestant's row. Two kinds are raised instead, since they affect the other
    contestants too: `TooLarge`, and any failure after which this process is no longer fit to measure in.
    """

    recipe: Recipe
    """This says how the kernel is built. It is not set if the builder has failed."""
    # The step `Prepare` sets these two.
    _sampler: Sampler
    _take_sample: Callable[[], Sample]

    def __init__(
        self,
        case: CaseInputs,
        spec: ContestantSpec,
        workspace: Workspace,
        on_failure: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        """`on_failure` gets the exception that becomes the row, while the inputs still hold the failing values."""
        super().__init__()
        self._on_failure = on_failure
        self._case, self._spec, self._started = case, spec, perf_counter()
        self._is_prepared = self._was_checked_further = False
        self._notes: list[str | None] = []
        self._built_recipe: Recipe | None = None
        self._builds = Building()
        self._timeout = spec.timeout or workspace.settings.timeout

        def keep_columns(phase: Phase) -> None:
            self.columns |= phase.columns
            workspace.report(phase)

        self._workspace = replace(workspace, report=keep_columns)
        self._guard(self._load)

    def perform(self, step: Step[Result]) -> Result | None:
        """Performs the step, and returns its result. It returns None if the contestant has ended."""
        if self.row is not None:
            return None
        if isinstance(step, steps.Prepare):
            return self._guard(self._prepare)  # A compiler may run here, and needs the garbage collector.
        # Checking the state between samples takes time. Without rivals in this process, it waits for the audit.
        is_sample = isinstance(step, steps.TakeSample)
        checks_state = not is_sample or self._spec.rivals is Rivals.IN_THIS_PROCESS
        with garbage_collection_paused():
            return self._guard(lambda: self._dispatch(step), checks_state=checks_state)

    def _guard(self, action: Callable[[], Value], *, checks_state: bool = True) -> Value | None:
        """Runs the action, and turns its failure into the row.

        With `checks_state`, the kernel must have left torch's settings and its inputs as they were. If that were
        checked only later, the next contestant would be blamed.
        """
        try:
            try:
                with (
                    building_for(used=self._builds.used, errors=self._builds.errors),
                    refused_builds_raised(),
                ):
                    result = action()
            finally:
                if checks_state:
                    self._case.pinned_settings.check()
            if checks_state and self._is_prepared:
                self._sampler.checked.check_inputs()
        except Exception as error:
            if isinstance(error, TooLarge) or damages_process(error, self._workspace.device.torch_device):
                raise
            self._on_failure(error)
            self.row = self.columns | self._code_columns() | failure_columns(error)
            if isinstance(error, Mismatch) and self._built_recipe:
                failure = FailedCheck(str(error), self._workspace.settings.tolerance_scale)
                record_failed_check(self._built_recipe, self._workspace.cache, failure)
            if self._spec.rivals is Rivals.IN_THIS_PROCESS:
                self._case.restore()
            return None
        return result

    def _dispatch(self, step: Step[Any]) -> Any:
        match step:
            case steps.TakeSample():
                return self._take_sample()
            case steps.WarmUp(seconds):
                return self._warm_up(seconds)
            case steps.AuditSamples(samples):
                return self._sampler.audit_samples(samples)
            case steps.GetTimer():
                return self._sampler.checked.timer.name
            case steps.UseTimer(name):
                return self._sampler.use_timer(name)
            case steps.CheckAsWinner():
                return self._check_as_winner()
            case steps.CheckFurther():
                self._check_further()
                return self._enter_timing()
            case steps.MeasureOwnShare():
                self._workspace.enter("measuring own_share", seconds=self._timeout)
                return self._sampler.checked.observe(lambda call: own_share(call, self._workspace.device))
            case steps.Finish(sample_set):
                return self._finish(sample_set)
        raise TypeError(f"{step} is not a step of a contestant")

    def _load(self) -> None:
        arguments = self._case.signature, self._spec.candidate, self._workspace
        if self._spec.part is Part.ANSWER:
            self.recipe, note = load_answer(*arguments)
            self._notes.append(note)
        else:
            self.recipe = load_candidate(*arguments)

    def _prepare(self) -> None:
        spec, workspace = self._spec, self._workspace
        self._case.refuse_if_too_large()
        recipe, read_solution = prepare_search(self.recipe, spec.solution)
        kernel = build(recipe, workspace.cache, workspace.scratch, workspace.enter_building)
        self._built_recipe = recipe
        kernel.is_emulated = recipe.implementation.name == EMULATED
        kernel = called_directly(kernel)
        build_seconds = perf_counter() - self._started
        built: Row = {"binary": kernel.digest, "build_s": build_seconds, "values": PLAIN}
        workspace.enter("preparing the inputs", seconds=self._timeout, **(built | self._code_columns()))
        if spec.is_new_candidate and kernel.digest and kernel.digest in spec.known_binaries:
            message = f"the same binary as {spec.known_binaries[kernel.digest]}"
            self.row = self.columns | {
                "status": status.UNSUPPORTED,
                "stop_reason": DUPLICATE,
                "message": message,
            }
            return
        checked = self._bind_to_inputs(kernel)
        first_call = FirstCall(
            recipe,
            workspace,
            read_solution,
            build_seconds,
            stops_at_new_kernel=spec.is_new_candidate,
            spares_compilers=spec.part is Part.ANSWER,
        )
        first_call.make(checked, self._case.pinned_settings, self._timeout)
        if kernel.is_interpreted and spec.rivals is Rivals.IN_OTHER_PROCESSES:
            raise Unsupported("Triton's interpreter has no time to compare; farm run checks its answers")
        with garbage_collection_paused():
            self._start_sampling(checked)

    def _bind_to_inputs(self, kernel: Kernel) -> CheckedCall:
        device, draws = self._workspace.device, self._case.draws_for(self.recipe.candidate)
        self.columns |= self._case.columns
        has_own_memory = kernel.has_own_memory
        timer = kernel.timer(device, self._workspace.settings.l2)
        function = None if has_own_memory else kernel.function
        timer = device.apply_cpu_cache_mode(timer, draws.inputs, are_copied=has_own_memory, function=function)
        checked = CheckedCall(kernel, draws, timer, device.other_threads_seconds)
        # A compiled kernel does not allocate through torch's ops.
        checked.guards_allocations = not (self._is_pytorchs() or self.recipe.backend.compiles)
        if self._spec.rivals is Rivals.IN_THIS_PROCESS and device.torch_device.type == "cpu":
            checked.core_waits = CoreWaits().seconds  # A GPU works on while its host waits.
        return checked

    def _start_sampling(self, checked: CheckedCall) -> None:
        spec, device, settings = self._spec, self._workspace.device, self._workspace.settings
        self._sampler = Sampler(
            checked,
            device.sensors,
            settings.max_time,
            TimerChoice(device, settings.l2, spec.timer or settings.timer),
            shares_audit_inputs=spec.shares_audit_inputs,
            part=spec.part,
        )
        self._is_prepared = True
        self._enter_timing()
        self._take_sample = functools.partial(
            self._sampler.sample, after_other_work=spec.rivals is not Rivals.NONE
        )
        if spec.with_control:
            self._sampler.discard_first_sample()  # No control was timed around it.
            self._take_sample = control_for(device).around(self._take_sample)
        if spec.rivals is Rivals.IN_OTHER_PROCESSES:
            device.release_cached_memory()  # The reference is no longer needed, and the rivals need the memory.
        elif spec.rivals is Rivals.IN_THIS_PROCESS and checked.kernel.is_interpreted:
            self._finish(SampleSet([self._sampler.sample()], INTERPRETER))  # It is checked, but cannot race.

    def _enter_timing(self) -> None:
        """How long farm chooses to sample is not the kernel's fault, so a very short limit grows by that time."""
        most_sampling_seconds = MOST_TIME_FACTOR * self._workspace.settings.max_time
        seconds = max(self._timeout, self._timeout / 2 + most_sampling_seconds)
        self._workspace.enter("timing", seconds=seconds, **self._code_columns())

    def _warm_up(self, seconds: float) -> bool | None:
        rule = SteadyRule.for_warm_up(seconds)
        (sample_set,) = run_rounds([self._sampler], Sampler.sample, rule, clock=perf_counter).values()
        return sample_set.is_steady

    def _check_as_winner(self) -> bool:
        if not check_on_changing_values(self._sampler.checked, self._workspace, self._timeout):
            return False
        self._check_further()
        return True

    def _finish(self, sample_set: SampleSet) -> None:
        measured = ok_columns(self._sampler, sample_set, self._workspace.device)
        # A search has many compiled candidates, so among those only the winner gets the hard values.
        if self._spec.rivals is not Rivals.IN_THIS_PROCESS or not self.recipe.is_built_in:
            self._check_further()
        measured["message"] = "; ".join(filter(None, (measured["message"], *self._notes))) or None
        self.row = self.columns | self._code_columns() | measured

    def _is_pytorchs(self) -> bool:
        implementation = self.recipe.implementation
        is_reference = not implementation.is_users_own
        return is_reference and not self.recipe.backend.compiles

    def _check_further(self) -> None:
        """Checks the kernel beside NaN and on hard values, once. PyTorch's own kernel is the yardstick for both."""
        if self._is_pytorchs() or self._was_checked_further:
            return
        self._was_checked_further = True
        self._notes.append(check_on_unusual_values(self._sampler.checked, self._workspace, self._timeout))

    def _code_columns(self) -> Row:
        """Returns the columns of the user's files and native builds, on which a built-in kernel does not depend."""
        recipe: Recipe | None = getattr(self, "recipe", None)
        if self._spec.part is Part.REFERENCE or (recipe and recipe.is_built_in):
            return {}
        # A backend's own artifact says more than the libraries that it calls.
        native = Row() if recipe and recipe.backend.compiles else self._builds.columns()
        return Row(loaded_files=as_column(loaded_files() | self._builds.files())) | native
