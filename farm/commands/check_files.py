"""This module checks the cases of some files, for `farm check`. It starts no Ray and stores nothing."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from farm.checking import other_targets
from farm.checking.build_phases import reporting_builds
from farm.checking.examination import Examination
from farm.checking.forking import Send, run_in_fork
from farm.commands import plan
from farm.commands.cache.request import parse_target
from farm.commands.common import check_paths, read_input
from farm.core.environment import Place
from farm.core.errors import FarmError
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.core.serving import SERVING_ENGINES
from farm.core.settings import Settings
from farm.host.memory import slot_share
from farm.host.replies import Phase
from farm.host.tether import tethered_folder
from farm.kernels.devices import accelerators, device_here, device_type
from farm.kernels.devices._type import Share
from farm.kernels.native.context import building_for
from farm.kernels.plugin_sources import Plugin
from farm.kernels.plugins import plugins_loaded
from farm.kernels.problem_sets.files import command_name
from farm.measure.failures import failure_columns
from farm.measure.workspace import Workspace
from farm.store.cache.folder import Cache
from registry import Target
from registry.implementation_record import REFERENCE
from registry.implementations import implementations

COLUMNS = (
    *("command", "implementation", "status", "message", "backend", "config", "key", "seed", "values"),
    *("listed", "file", "line", "smallest", "checked_cases", "cannot_launch", "compiled_kernels"),
)
Record = dict[str, Any]


@dataclass(frozen=True)
class _Planned:
    """The first fork reads the input, and sends this."""

    jobs: list[CaseJob]
    rejected_lines: int


@dataclass(frozen=True)
class _Outcome:
    """This has the row of the current job. One that is not final stands if the fork dies before the next."""

    row: Record
    is_final: bool


class FileCheck:
    """A FileCheck runs every job in a fork, and forks again after a crash.

    Plugins are loaded only in the fork, because one that touches a GPU would make it unusable in later forks.
    """

    def __init__(
        self,
        files: Sequence[str],
        settings: Settings,
        targets: Sequence[str],
        on_row: Callable[[Record], None],
    ) -> None:
        """`on_row` is given each row as soon as it is known. It has the keys in `COLUMNS`."""
        self._paths, self._targets, self._on_row = check_paths(files, settings), _gpus_in(targets), on_row
        self._settings = replace(settings, repeats=1)
        self._jobs: deque[CaseJob] = deque()
        self._is_planned = False
        self._known: Record = {}
        self._settled: Record | None = None
        self.rejected_lines = 0
        self.requested_statuses: list[str] = []
        """These are the statuses of the solutions or of a serving engine's kernels, which the check is about."""

    def run(self, *, prints_to_stderr: bool = False) -> None:
        """Checks every case. With `prints_to_stderr`, what a kernel prints stays out of standard output."""
        with tethered_folder("farm-check-") as scratch:

            def work(send: Send) -> None:
                with _sharing_terminal(prints_to_stderr):
                    self._work(Path(scratch), send)

            while self._jobs or not self._is_planned:
                if not (death := run_in_fork(work, self._receive)):
                    continue
                if not self._is_planned:
                    raise FarmError(f"cannot load the plugins and read the input: {death.message}")
                if self._jobs:
                    self._finish_job(self._settled or {"status": death.status, "message": death.message})

    def _receive(self, message: Any) -> None:
        match message:
            case _Planned(jobs, rejected_lines):
                self._jobs, self.rejected_lines, self._is_planned = deque(jobs), rejected_lines, True
            case Phase(columns=columns):
                self._known |= columns
            case _Outcome(row, is_final=True):
                self._finish_job(row)
            case _Outcome(row):
                self._settled = self._known | row

    def _finish_job(self, outcome: Record) -> None:
        job = self._jobs.popleft()
        row = {**job.row(), **self._known, **outcome, "listed": job.command}
        self._known, self._settled = {}, None
        if job.is_isolated or job.candidate.implementation in SERVING_ENGINES:
            self.requested_statuses.append(row["status"])
        self._on_row({name: row.get(name) for name in COLUMNS})

    def _work(self, scratch: Path, send: Send) -> None:
        settings, cache = self._settings, Cache.create(self._settings.cache or scratch / "cache")
        with (
            building_for(cache=cache, scratch=scratch, seconds=settings.build_timeout, failures={}),
            plugins_loaded(settings) as plugins,
            reporting_builds(_open_workspace(settings, cache, scratch, send)) as workspace,
        ):
            jobs = list(self._jobs) if self._is_planned else self._plan(plugins, workspace, send)
            if "-" in self._paths:
                _read_from_terminal()
            for job in jobs:
                if not self._examine(job, workspace, send):
                    return

    def _plan(self, plugins: Sequence[Plugin], workspace: Workspace, send: Send) -> list[CaseJob]:
        settings, device = self._settings, workspace.device
        compiles_solutions = bool(self._targets and settings.solutions)
        read = list(map(_with_answered_problems, plugins)) if compiles_solutions else plugins
        workload = read_input(self._paths, settings, read)
        plan.check(workload, settings)
        here = Place(str(device.target), device.name, settings.threads)
        jobs = [job.on(here) for job in plan.measurements(workload.cases, settings)]
        if self._targets and any(job.candidate.implementation in SERVING_ENGINES for job in jobs):
            raise FarmError(
                "farm check cannot compile a serving engine's kernels for another GPU; leave --target out. "
                "farm tune compiles each config for the GPU that it runs on"
            )
        if compiles_solutions and settings.implementation != REFERENCE:
            jobs = [
                job
                for job in jobs
                if job.candidate.implementation != REFERENCE
                or not other_targets.is_too_large(job, device.target)
            ]
        jobs = plan.isolating_answers(jobs, settings)
        send(_Planned(jobs, sum(file.rejected for file in workload.inputs)))
        return jobs

    def _examine(self, job: CaseJob, workspace: Workspace, send: Send) -> bool:
        """Sends the job's row, and says whether this process is fit for another job."""
        examination, results = None, list[other_targets.TargetResult]()

        def send_row(row: Row, *, is_final: bool = False, **more: Any) -> None:
            more |= {"checked_cases": examination.checked_cases if examination else 0}
            send(_Outcome({**other_targets.with_results(job.explain(row), results, job), **more}, is_final))

        try:
            results = (
                other_targets.compile_for_targets(job, self._targets, workspace) if self._targets else []
            )
            if row := other_targets.row_without_running(results, job, workspace.device.target):
                send_row({"command": job.command, "key": job.key, **row}, is_final=True)
                return True
            examination = Examination(job, workspace, send_row)
            row = examination.run()
        except Exception as error:
            send(_Outcome(dict(failure_columns(error)), is_final=True))
            return False
        send_row(row)
        configs = list(examination.configs_that_cannot_launch(self._targets))
        if configs:
            row["message"] = "\n".join(filter(None, (row.get("message"), *configs)))
        send_row(row, is_final=True, cannot_launch=configs if self._targets else None)
        # What a solution leaves behind, such as the ops that it has registered, must not reach the next one.
        return not examination.has_damaged_process and not job.is_isolated


def _with_answered_problems(plugin: Plugin) -> Plugin:
    """Leaves out the KernelBench problems that nobody answers, since reading one means tracing its model."""
    if not (files := plugin.problem_set) or files.are_solutions:
        return plugin
    unanswered = [name for name in files.python() if len(implementations(command_name(Path(name).stem))) == 1]
    texts = {name: text for name, text in files.texts.items() if name not in unanswered}
    return replace(plugin, problem_set=replace(files, texts=texts))


def _gpus_in(texts: Sequence[str]) -> list[Target]:
    targets = [Target.parse(name) for name in dict.fromkeys(map(parse_target, texts))]
    if any(target.kind == "cpu" for target in targets):
        raise FarmError("--target takes a GPU's architecture, such as sm_90 or gfx942")
    return targets


def _open_workspace(settings: Settings, cache: Cache, scratch: Path, report: Send) -> Workspace:
    kind = device_here(settings.device)[0].kind
    opener = next((found for found in accelerators() if kind in found.targets), device_type("cpu"))
    host_bytes = int(settings.memory_limit * 2**30) if settings.memory_limit else slot_share(1)
    device = opener.open(settings, Share(host_bytes=host_bytes, folder=scratch))
    device.prepare_for_cases()
    return Workspace(device=device, settings=settings, cache=cache, scratch=scratch, report=report)


def _sharing_terminal(prints_to_stderr: bool) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which each printed line appears at once, so that a crash loses none."""
    stack = contextlib.ExitStack()
    if sys.__stdout__:
        sys.__stdout__.reconfigure(line_buffering=True)
    if prints_to_stderr:
        stack.callback(os.dup2, os.dup(1), 1)
        os.dup2(2, 1)
    return stack


def _read_from_terminal() -> None:
    """The commands have used up standard input, and `breakpoint()` needs the keyboard."""
    with contextlib.suppress(OSError):
        os.dup2(os.open("/dev/tty", os.O_RDONLY), 0)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
