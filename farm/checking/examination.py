"""Checks one kernel on its listed case, and then on other sizes and layouts."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from farm.checking.interpreter import Launches, TooSlow, watching_interpreter
from farm.checking.layouts import strided_cases
from farm.checking.refusals import is_refusal, may_be_rounding, reference_accepts
from farm.checking.sizes import EDGES, WIDTHS, Resizer, Sizes, with_size
from farm.core import status
from farm.core.checks import PLAIN, Mismatch
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.seeds import kernel_seed
from farm.engine.worker.cases import case_to_build, parse_case
from farm.kernels.building import function_for
from farm.kernels.recipe import Recipe
from farm.measure.case_inputs import CaseInputs
from farm.measure.contestant import CheckAsWinner, ContestantSpec, Finish, Prepare, TakeSample
from farm.measure.failures import damages_process, failure_columns
from farm.measure.local_contestant import LocalContestant
from farm.measure.workspace import Workspace
from farm.stats.rounds import SampleSet
from registry import Signature, Target

_CALLS_ON_CHANGING_VALUES = 3
# A tail that is filled with zeros shows only on some values, such as negative ones under a maximum.
_EDGES_WITH_HARD_VALUES = (7, 1025)
_SIZES_TO_SHRINK_TO = (1, 2, 3, 7, 17, 33, 65, 129)
_STOPPED_EARLY = "some sizes or layouts were not tried, since --timeout had passed"


class Examination:
    """An Examination finds the row of one job. It can be used once."""

    def __init__(self, job: CaseJob, workspace: Workspace, settle: Callable[[Row], None]) -> None:
        """`settle` is given a row that stands even if this process dies in the further work."""
        self._job, self._workspace, self._settle = job, workspace, settle
        self._case = parse_case(*case_to_build(job))
        self._candidate = job.candidate
        self._recipe: Recipe | None = None
        self._launches = Launches()
        self._outcomes: dict[tuple[Sizes, bool], Row | None] = {}
        self._deadline, self._has_stopped_early = 0.0, False
        self.checked_cases = 1
        self.has_damaged_process = False

    def run(self) -> Row:
        """Returns the row of a failing case if there is one, and otherwise that of the listed case."""
        listed = self._check(self._case, is_listed=True, is_hard=True)
        listed |= {"command": self._job.command, "key": self._job.key}
        if listed["status"] not in (status.OK, status.MISMATCH) or not self._is_users_kernel():
            return listed
        self._deadline = time.monotonic() + self._workspace.settings.timeout
        if listed["status"] == status.MISMATCH:
            self._settle(listed)
            resizer = Resizer(self._case)
            return _mentioning(listed, self._shrink(resizer, resizer.listed, listed, is_hard=True))
        self._workspace.enter("looking for the case's sizes", seconds=self._workspace.settings.timeout)
        resizer = Resizer(self._case)
        if failure := self._try_sizes(resizer) or self._try_layouts():
            return failure
        if self._has_stopped_early:
            listed["message"] = "; ".join(filter(None, (listed.get("message"), _STOPPED_EARLY)))
        self._settle(listed)
        return self._try_huge_case(resizer, listed) or listed

    def configs_that_cannot_launch(self, targets: Sequence[Target]) -> Iterator[str]:
        """Yields a sentence for each Triton config of the listed case that cannot launch on one of the targets."""
        if not targets or "triton" not in sys.modules or not self._recipe or not self._is_users_kernel():
            return
        from farm.kernels.triton.launch_limits import configs_that_cannot_launch

        for target in targets:
            self._workspace.enter_building(f"compiling for {target}")
            for line in configs_that_cannot_launch(
                self._recipe.program.function, self._case.inputs(), target
            ):
                yield f"cannot launch on {target.arch}: {line}"

    def _is_users_kernel(self) -> bool:
        """A backend compiles anew for each size and layout, so another case would say nothing about this kernel."""
        if not self._recipe or self._recipe.backend.compiles or self.has_damaged_process:
            return False
        return self._recipe.implementation.is_users_own

    def _try_sizes(self, resizer: Resizer) -> Row | None:
        for value in (*EDGES, *WIDTHS):
            is_hard = value in _EDGES_WITH_HARD_VALUES
            for position in range(len(resizer.listed)):
                for sizes in resizer.around(position, value):
                    if not (row := self._try(resizer, sizes, is_hard=is_hard)):
                        continue
                    if row["status"] == status.OK:
                        break
                    self._settle(row)
                    return self._shrink(resizer, sizes, row, is_hard=is_hard)
        return None

    def _shrink(self, resizer: Resizer, sizes: Sizes, failure: Row, *, is_hard: bool) -> Row:
        """Makes one size after another as small as it can be while the kernel still fails in that way."""
        is_hard = is_hard and (failure["message"] or "").startswith("wrong on ")
        for position in range(len(sizes)):
            for value in (value for value in _SIZES_TO_SHRINK_TO if value < sizes[position]):
                smaller = with_size(sizes, position, value)
                row = self._try(resizer, smaller, is_hard=is_hard)
                if row and row["status"] == failure["status"]:
                    sizes, failure = smaller, row
                    break
        return failure

    def _try(self, resizer: Resizer, sizes: Sizes, *, is_hard: bool) -> Row | None:
        if (sizes, is_hard) not in self._outcomes:
            case = resizer.small_case(sizes) if self._may_go_on() else None
            self._outcomes[sizes, is_hard] = self._judge(case, is_hard=is_hard) if case else None
        return self._outcomes[sizes, is_hard]

    def _try_layouts(self) -> Row | None:
        self._deadline = time.monotonic() + self._workspace.settings.timeout
        for description, case in strided_cases(self._case):
            row = self._judge(case, layout=description) if self._may_go_on() else None
            if row and row["status"] != status.OK:
                return row | {"message": f"{description}: {row['message']}"}
        return None

    def _try_huge_case(self, resizer: Resizer, listed: Row) -> Row | None:
        """Only the interpreter shows the offsets, and can run a few of the programs."""
        if not self._launches.count or not (case := resizer.huge_case()):
            return None
        from farm.kernels.triton.overflow import check_offsets

        assert self._recipe
        self._workspace.enter("checking 32-bit offsets", seconds=self._workspace.settings.timeout)
        try:
            check_offsets(
                function_for(self._recipe, case), case.inputs(), self._workspace.device.torch_device
            )
        except Mismatch as mismatch:
            return listed | _naming(case) | failure_columns(mismatch)
        except Exception:  # The kernel refuses the size, or its wrapper needs the real memory.
            return None
        return None

    def _may_go_on(self) -> bool:
        is_late = time.monotonic() > self._deadline
        self._has_stopped_early |= is_late
        return not is_late and not self.has_damaged_process

    def _judge(self, case: Signature, *, is_hard: bool = False, layout: str = "") -> Row | None:
        """Returns the row of a case that was not listed, or None if the case says nothing about the kernel."""
        workspace = self._workspace
        workspace.enter("running the reference", seconds=workspace.settings.timeout, **_naming(case))
        if not reference_accepts(case, workspace.device.torch_device):
            return None
        try:
            row = self._check(case, is_hard=is_hard, layout=layout)
        except TooSlow:
            return None
        if is_refusal(row) or may_be_rounding(row):
            return None
        self.checked_cases += 1
        return row | _naming(case)

    def _check(self, case: Signature, *, is_hard: bool, is_listed: bool = False, layout: str = "") -> Row:
        row = Row()
        try:
            with watching_interpreter(self._launches, limits_work=not (is_listed or layout)):
                row = self._run_contestant(case, self._workspace_for(is_hard, layout), is_listed)
        except Exception as error:
            failure = failure_columns(error)
            if damages_process(error, self._workspace.device.torch_device) and not is_refusal(failure):
                self.has_damaged_process = True
            # The figures of a wrong answer must not make a stray access look like rounding.
            kept = {name: value for name, value in row.items() if not name.endswith(("_error", "_limit"))}
            return Row(**kept) | failure  # type: ignore[typeddict-item]
        return row

    def _workspace_for(self, is_hard: bool, layout: str) -> Workspace:
        workspace = self._workspace
        values = workspace.settings.values if is_hard else PLAIN
        return replace(
            workspace,
            settings=replace(workspace.settings, values=values, winner_checks=_CALLS_ON_CHANGING_VALUES),
            report=lambda phase: workspace.report(replace(phase, name=f"{phase.name} {layout}".strip())),
        )

    def _run_contestant(self, case: Signature, workspace: Workspace, is_listed: bool) -> Row:
        job, seed = self._job, workspace.settings.seed
        workspace.device.start_case()
        workspace.enter_building("building")
        draw_seed = partial(kernel_seed, seed, job.key if is_listed else case.key)
        solution = job.winner.solution if job.winner and is_listed else None
        contestant = LocalContestant(
            CaseInputs(case, workspace, draw_seed, second_seed=seed + 2),
            ContestantSpec(candidate=self._candidate, solution=solution),
            workspace,
        )
        if is_listed and contestant.row is None:
            # Another implementation must not step in at a size that this one refuses.
            self._recipe = contestant.recipe
            self._candidate = replace(self._candidate, implementation=self._recipe.implementation.name)
        contestant.perform(Prepare())
        sample = contestant.perform(TakeSample())
        if is_listed:
            contestant.perform(CheckAsWinner())
        if sample:
            contestant.perform(Finish(SampleSet([sample], "checked")))
        workspace.device.finish_case()
        assert contestant.row
        # One sample may well be implausible, and its time is not reported.
        return contestant.row | {"message": None} if contestant.row.get("implausible") else contestant.row


def _naming(case: Signature) -> Row:
    return {"command": case.command(), "key": case.key}


def _mentioning(listed: Row, smallest: Row) -> Row:
    """A listed case that fails keeps its own row, so that a reproducer shows the failure that it was made for."""
    return listed if smallest is listed else listed | {"smallest": smallest["command"]}  # type: ignore[return-value,operator]
