"""The worker process. It runs jobs one at a time, for a parent that expects it to crash or hang."""

import gc
import os
import platform
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch

from farm.core import status, tasks
from farm.core.errors import FarmError
from farm.core.jobs import CaseJob, Job
from farm.core.rows import Row
from farm.engine.examining import ExamineProblem
from farm.engine.messages import SlotSetup
from farm.engine.pairs import CompileSide, Pair
from farm.engine.worker.context import Context, PhaseReporter
from farm.engine.worker.native_builds import building_in_slot
from farm.engine.worker.own_time import exempt_own_work, setting_up
from farm.engine.worker.private_folders import PrivateFolders, private_folder_of
from farm.engine.worker.remote_contestant import ServeContestant
from farm.engine.worker.side_guard import SideGuard
from farm.engine.worker.tasks import (
    answer,
    ceilings,
    compile,
    compile_side,
    examine_problem,
    measure,
    pair,
    race,
    serve_contestant,
    verify,
    wall_clock,
)
from farm.host.child import Parent
from farm.host.replies import Done, Hello, Phase, Refused
from farm.kernels.backends import backend_versions
from farm.kernels.device import Device
from farm.kernels.devices import device_type
from farm.kernels.devices._type import Share
from farm.kernels.native.context import building_for, current_building
from farm.kernels.outdated_files import outdated_files
from farm.kernels.plugin_sources import Plugin
from farm.kernels.plugins import registrations
from farm.kernels.shipped_plugins import load_shipped, watch_users_files
from farm.kernels.triton.installed import triton_version
from farm.measure.failures import damages_process, failure_columns
from farm.measure.memory import TooLarge
from farm.store.cache.folder import Cache


def serve(setup: SlotSetup, parent: Parent, scratch: Path, *, is_warm: bool) -> None:
    """Opens the device and loads the plugins, and then runs jobs until it is ended.

    The folder `scratch` ends with this process. If the template `is_warm`, it has registered the problem sets.
    """
    phases = PhaseReporter(parent)
    with building_in_slot(setup, _cache_of(setup, parent), scratch, phases):
        _serve(setup, parent, scratch, phases, is_warm=is_warm)


def _serve(setup: SlotSetup, parent: Parent, scratch: Path, phases: PhaseReporter, *, is_warm: bool) -> None:
    try:
        guard = SideGuard(setup.tree, setup.plugins, setup.cache) if setup.tree else None
        try:
            context = _start(setup, parent, guard, scratch, phases, has_sets=is_warm)
        finally:
            if guard:  # The wrong code may also be the reason why a plugin has failed to load.
                guard.check()
    except FarmError as error:
        parent.send(Refused(str(error)))
        return
    if is_warm:  # An earlier fork has described the slot, which takes as long as judging a small answer.
        parent.send(Hello(os.getpid(), {}, [], 0))
    else:
        free_bytes = context.device.memory_bytes() if setup.uses_device else 0
        parent.send(Hello(os.getpid(), _describe_environment(context.device), registrations(), free_bytes))
    exempt_own_work(context.phases.report, setup.settings.first_call_timeout)
    while True:
        job: Job = parent.receive()
        context.phases.start_job()
        done = _run_isolated(job, context) if job.is_isolated else run_job(job, context)
        parent.send(_refuse_wrong_code(done, guard) if guard else done)


def _run_isolated(job: Job, context: Context) -> Done:
    """Runs a job whose files end with this process."""
    folders = PrivateFolders(private_folder_of(context.parent.scratch))
    report = context.report

    def report_as_stored(phase: Phase) -> None:
        report(replace(phase, columns=folders.as_stored(phase.columns)))

    done = run_job(job, replace(context, report=report_as_stored))
    return replace(done, rows=list(map(folders.as_stored, done.rows)))


def _refuse_wrong_code(done: Done, guard: SideGuard) -> Done:
    """A kernel may import or open a file at any call, so a side is checked after each job."""
    try:
        guard.check()
    except FarmError as error:
        return Done([Row(status=status.ERROR, message=str(error))])
    return done


def run_job(job: Job, context: Context) -> Done:
    """Runs one job. An exception becomes its only row."""
    device, value = context.device, None
    is_damaged = exceeds_fixed_limit = False
    device.start_case()
    try:
        if job.plugins:
            with setting_up():
                plugins = cast(Sequence[Plugin], job.plugins)
                load_shipped(plugins, context.scratch / "plugins", in_own_bundle=True)
        with building_for(target=device.target, failures=dict(job.failed_builds)):
            rows, value = _run_task(job, context)
    except Exception as error:
        rows, is_damaged = [failure_columns(error)], damages_process(error, device.torch_device)
        # A CPU slot's memory is a fixed limit, but a GPU has only what earlier cases have left free.
        exceeds_fixed_limit = isinstance(error, TooLarge) and device.torch_device.type == "cpu"
    if not is_damaged:
        try:
            device.finish_case()
        except Exception as error:
            rows, is_damaged = [failure_columns(error)], True
    if any(row.get("median_us") is not None for row in rows):
        # A row that a side or a helper has timed keeps that process's own observations.
        observed = device.observed_columns()
        rows = [row if row.get("median_us") is None else observed | row for row in rows]
    ran_out_of_memory = any(row["status"] == status.OUT_OF_MEMORY for row in rows)
    return Done(
        list(map(job.explain, rows)),
        value,
        needs_fresh_process=is_damaged,
        retry_in_fresh_process=ran_out_of_memory and not exceeds_fixed_limit,
    )


def _run_task(job: Job, context: Context) -> tuple[list[Row], Any]:
    """Returns the job's rows, and the value of a task that measures no case."""
    task, ok = job.task, [Row(status=status.OK)]
    if isinstance(job, CaseJob):
        match task:
            case tasks.JudgeAnswer():
                return answer.run(job, task, context), None
            case tasks.Measure():
                return measure.run(job, task, context), None
            case tasks.Race():
                return race.run(job, task, context), None
            case Pair():
                return pair.run(job, task, context), None
            case tasks.Compile():
                return compile.run(job, task, context)
            case CompileSide():
                return compile_side.run(job, task, context)
            case tasks.Verify():
                return verify.run(job, task, context), None
    match task:
        case ServeContestant():
            return serve_contestant.run(task, context), None
        case tasks.VerifyEntry():
            return verify.run_on_entry(task, context), None
        case ExamineProblem():
            return examine_problem.run(task, context)
        case tasks.StartSlot():
            return ok, None
        case tasks.FindOutdatedFiles():
            return ok, outdated_files(
                dict(task.files), context.setup.plugins, follows_imports=task.follows_imports
            )
        case tasks.MeasureCeilings():
            return ok, ceilings.run(task, context)
        case tasks.ReadWallClock():
            return ok, wall_clock.run(task, context)
    # These modules need packages that the Python environment of a side may lack.
    from farm.engine.survey_task import SurveyServingEngine
    from farm.engine.worker.tasks import model, survey
    from farm.models.findings import RunModel

    if isinstance(task, SurveyServingEngine):
        return ok, survey.run(task, context)
    if isinstance(task, RunModel):
        return ok, model.run(task, context)
    raise TypeError(f"a worker cannot run {job.task} in a {type(job).__name__}")


def _start(
    setup: SlotSetup,
    parent: Parent,
    guard: SideGuard | None,
    scratch: Path,
    phases: PhaseReporter,
    *,
    has_sets: bool,
) -> Context:
    if setup.cpus:
        os.sched_setaffinity(0, setup.cpus)  # This comes before torch makes its threads, which inherit it.
    share = Share(
        host_bytes=setup.memory_limit,
        device_bytes=setup.device_memory_limit,
        uses_device=setup.uses_device,
        folder=Path(setup.folder) if setup.folder else None,
    )
    device = device_type(setup.device).open(setup.settings, share)
    if setup.tree and setup.tree.is_revision:
        watch_users_files(parent.scratch).sources_root = setup.tree.root
    elif setup.plugins or has_sets:
        watch_users_files(parent.scratch)
    plugins = [plugin for plugin in setup.plugins if not (has_sets and plugin.problem_set)]
    load_shipped(plugins, scratch / "plugins", tree=setup.tree, in_own_bundle=not setup.tree)
    if not setup.is_plain:
        device.prepare_for_cases()
    gc.freeze()  # Later collections then need not walk through torch's million objects.

    def report(phase: Phase) -> None:
        if guard and "loaded_files" in phase.columns:  # The wrong code may crash before the job is checked.
            guard.check()
        phases.report(phase)

    return Context(
        device=device,
        settings=setup.settings,
        cache=_cache_of(setup, parent),
        scratch=scratch,
        report=report,
        setup=setup,
        parent=parent,
        phases=phases,
        has_native_plugins=bool(current_building().used),
    )


def _cache_of(setup: SlotSetup, parent: Parent) -> Cache:
    return Cache(Path(setup.cache or parent.scratch))


def _describe_environment(device: Device) -> dict[str, Any]:
    return {
        "target": str(device.target),
        "device": device.name,
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": getattr(sys.modules.get("numpy"), "__version__", None),
        "triton": triton_version(),
        "backends": backend_versions(),
        "system": platform.platform(),
        "precision": device.precision_flags(),
        **device.details(),
    }
