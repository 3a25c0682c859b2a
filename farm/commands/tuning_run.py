"""These are the plans of a tuning run, for command lists and for models."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from farm.commands import plan, serving_run
from farm.commands.common import Files, load_workload
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.manifest import InputFile, ModelGain
from farm.core.progress import ProgressCallback
from farm.core.settings import Settings
from farm.engine.case_jobs import stated_config
from farm.engine.cluster import Connect
from farm.engine.pool_set import PoolSet, on_ray
from farm.engine.session import Session, open_session
from farm.inputs.capture.result import LEAST_COVERAGE
from farm.inputs.collector import Collector
from farm.inputs.workload import Case, Workload
from farm.kernels.plugins import plugins_loaded
from farm.models.findings import CaptureCalls, ModelCalls
from farm.store.runs.reading import StoredRun
from farm.tuning.budget import Budget, SearchProgress
from farm.tuning.case_times import add_case_times
from farm.tuning.earlier import open_source
from farm.tuning.entries import entry_of
from farm.tuning.model_judge import Judge
from farm.tuning.model_runners import InThisProcess, Runner
from farm.tuning.outcomes import outcomes_of
from farm.tuning.run_logs import finished_logs
from farm.tuning.serving.search import search_files
from farm.tuning.space import CONVOLUTION_SEARCH
from farm.tuning.whole_search import search_all
from registry import parse_command
from registry.implementations import has_added_implementations
from registry.ops.conv.drop_in import SEARCH
from registry.signature import CONVOLUTION
from registry.vendor_search import TUNABLEOP

Resolve = Callable[..., Settings]
"""This returns the settings, given defaults that the user's own settings override."""


def tune_lists(
    files: Files, resolve: Resolve, on_progress: ProgressCallback | None, connect: Connect = on_ray
) -> StoredRun:
    """Searches the cases of command lists or of a serving engine's log, and returns the run."""
    settings = resolve()
    progress = SearchProgress(on_progress, budget := Budget(settings))
    with load_workload(files, settings) as (workload, plugins):
        if workload.config_files:
            settings = resolve(**serving_run.DEFAULTS)
            serving_run.refuse_unfit_search(workload, settings)
        plan.check(workload, settings)
        with open_session("tune", workload, settings, plugins, progress, connect) as session:
            if workload.config_files:
                search_files(session, workload, budget, progress)
            else:
                _refuse_vendor_search_on_cpus(session, workload.cases)
                search_all(session, workload.cases, budget, progress)
    return session.run


def _refuse_vendor_search_on_cpus(session: Session, cases: Sequence[Case]) -> None:
    """A plugin may have a knob of the same name and value, which a CPU can run."""
    kernel = stated_config(cases, session.settings).get("kernel")
    is_vendors = kernel in (TUNABLEOP, SEARCH) and not has_added_implementations()
    if is_vendors and not session.pools.devices().fleet.device.is_accelerator:
        raise FarmError(
            f"kernel={kernel} is a vendor's search, which needs a GPU, and this run has only CPUs. "
            "Run it on the kind of GPU that the log is from; farm parse and farm run need none"
        )


def tune_models(
    runners: Sequence[Runner], resolve: Resolve, on_progress: ProgressCallback | None
) -> StoredRun:
    """Captures the models' calls, searches those cases, and keeps the winners that make the models faster."""
    defaults = (
        _settings_of_this_process() if any(isinstance(runner, InThisProcess) for runner in runners) else {}
    )
    settings = resolve(**defaults)
    if settings.max_batch or settings.problems:
        raise FarmError("a model is tuned for the calls that it makes; leave --max-batch and --problems out")
    if settings.start_from:  # A mistyped name should not wait for the capture.
        open_source(settings.start_from, settings.results)
    needs = [own for runner in runners for own in runner.needs]
    with plugins_loaded(settings) as plugins, on_ray(settings.address) as cluster:

        def connect(_: str | None) -> contextlib.AbstractContextManager[Any]:
            return contextlib.nullcontext(cluster)

        with contextlib.ExitStack() as cleanup:
            pools = PoolSet(replace(settings, each_kind=False), plugins, cleanup, connect=connect)
            pools.expect(needs)
            captures = [_capture_calls(runner, pools) for runner in runners]
        # Of several sizes, the largest decides whether the weights stay cached.
        settings = resolve(**defaults | max(captures, key=lambda calls: calls.default_us).settings)
        workload = _build_workload(runners, captures)
        plan.check(workload, settings, is_of_models=True)
        _refuse_convolution_search(workload.cases, settings)
        progress = SearchProgress(on_progress, budget := Budget(settings))
        with open_session(
            "tune", workload, settings, plugins, progress, connect, is_of_models=True
        ) as session:
            session.pools.expect(needs)
            search_all(session, workload.cases, budget, progress, is_for_model=True)
            _judge_winners(session, runners, captures)
    return session.run


def _refuse_convolution_search(cases: Sequence[Case], settings: Settings) -> None:
    has_convolutions = any(case.signature.motif == CONVOLUTION for case in cases)
    if has_convolutions and CONVOLUTION_SEARCH in stated_config(cases, settings).items():
        raise FarmError(
            "a model cannot judge kernel=search, as cuDNN and MIOpen keep one algorithm in a process; "
            "write its cases to a list with farm capture, and tune that list"
        )


def _settings_of_this_process() -> dict[str, Any]:
    import torch

    return {"threads": torch.get_num_threads()}


def _capture_calls(runner: Runner, pools: PoolSet) -> ModelCalls:
    log.info("capturing %s", runner.name)
    capture = runner.run_step(pools, CaptureCalls())
    if not capture.commands:
        raise FarmError(f"{runner.name} makes no PyTorch call that farm can tune")
    if (capture.coverage or 1) < LEAST_COVERAGE:
        share = f"{capture.coverage:.0%}"
        log.warning(
            "%s: the cases cover %s of the ops' time; %s", runner.name, share, "; ".join(capture.missing)
        )
    return capture


def _build_workload(runners: Sequence[Runner], captures: Sequence[ModelCalls]) -> Workload:
    collector, inputs = Collector(None), []
    for runner, capture in zip(runners, captures, strict=True):
        size = len(capture.commands)
        inputs.append(file := InputFile(runner.name, size, size, coverage=capture.coverage))
        for line, (command, count) in enumerate(capture.commands.items(), 1):
            for signature in parse_command(command):
                case = collector.case(signature, file, line)
                case.count += count
                case.mark(capture.guesses.get(command, ()))
    return collector.workload(inputs)


def _with_note_of_unmeasured(gain: ModelGain, cases: int) -> ModelGain:
    """Without this note, the time of the cases that have no row would seem to be Python's."""
    if not cases or not gain.speedup:
        return gain
    note = f"that sum lacks {counted(cases, 'case')} that the budget did not reach"
    return replace(gain, message="; ".join(filter(None, [note, gain.message])))


def _judge_winners(session: Session, runners: Sequence[Runner], captures: Sequence[ModelCalls]) -> None:
    """Tries the winners in the models, on each kind of device, and records which of them to drop."""
    manifest = replace(session.writer.manifest, model=None)
    all_outcomes = outcomes_of(finished_logs(session.run.rows().to_pylist(), manifest.settings), manifest)
    gains, dropped = [], {}
    kinds = dict.fromkeys(outcome.kind for outcome in all_outcomes)
    for kind in kinds:
        kind_outcomes = [outcome for outcome in all_outcomes if outcome.kind == kind]
        entries = [
            entry
            for outcome in kind_outcomes
            if (entry := entry_of(outcome, manifest)) and entry.beats_default
        ]
        times_us = {outcome.key: outcome.default_us or 0.0 for outcome in kind_outcomes}
        judge = Judge(runners, session.pools, kind, entries)
        # The capture ran on one kind of device, and its times say nothing about another.
        gains += [
            add_case_times(
                _with_note_of_unmeasured(gain, len(manifest.unmeasured)),
                calls if len(kinds) == 1 else replace(calls, times_us={}),
                times_us,
            )
            for gain, calls in zip(judge.gains(), captures, strict=True)
        ]
        dropped[kind] = manifest.dropped.get(kind, {}) | judge.dropped
    session.writer.update(model=gains, dropped=dropped)
