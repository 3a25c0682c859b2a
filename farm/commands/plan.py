"""This module turns cases into jobs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from farm.commands.kernel_choice import KernelChoice, KernelChooser, check_kernel_flags, find_winners
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.jobs import CaseJob
from farm.core.settings import Settings
from farm.core.tasks import JudgeAnswer
from farm.engine.case_jobs import case_job, estimated_seconds
from farm.inputs.workload import Case, Workload
from farm.kernels.problem_sets.loading import solution_sources
from farm.store.database.reading import Database, read_database

_MOST_NAMED = 8


def measurements(
    cases: Sequence[Case], settings: Settings, repeats: Iterable[int] | None = None
) -> Iterator[CaseJob]:
    """Yields a job for each case, backend, implementation and repeat. Each repeat gets fresh processes.

    With --tuning-db a job carries the case's winners, of which `CaseJob.on` picks the one for a device.
    """
    chooser = KernelChooser([case.signature for case in cases], settings, with_own=True)
    repeats = list(range(settings.repeats) if repeats is None else repeats)
    for position, case in enumerate(cases):
        cost = estimated_seconds(case.signature)
        for candidate, winners in _choices_for(case, chooser, settings):
            for repeat in repeats:
                yield case_job(
                    case,
                    position,
                    f"{candidate.backend}/{candidate.implementation}/{repeat}",
                    cost=cost,
                    candidate=candidate,
                    repeat=repeat,
                    generation=repeat,
                    winners=winners or None,
                )


def serving_engine_of(case: Case, settings: Settings) -> str | None:
    """Returns the serving engine whose log asked for the case, unless a flag chooses other code."""
    return None if settings.tuning_db or settings.implementation not in (None, "all") else case.engine


def _choices_for(case: Case, chooser: KernelChooser, settings: Settings) -> Iterable[KernelChoice]:
    """A serving engine's kernel replaces eager's. Other kernels run beside it only if the user has named them."""
    if not (engine := serving_engine_of(case, settings)):
        return chooser.choices_for(case.signature)
    choices = list(chooser.choices_for(case.signature))
    eager = [choice for choice in choices if choice.candidate.backend == "eager"]
    own = [KernelChoice(replace(choice.candidate, implementation=engine), {}) for choice in eager[:1]]
    return own + [choice for choice in choices if choice not in eager or settings.implementation == "all"]


def isolating_answers(jobs: Iterable[CaseJob], settings: Settings, *, judged: bool = False) -> list[CaseJob]:
    """Gives each solution's job a fork of its own, so that nothing that it leaves behind reaches another.

    If `judged` is true, a solution is also timed in turns with its reference.
    """

    def isolated(job: CaseJob) -> CaseJob:
        if not (sources := solution_sources(job.op, job.candidate.implementation)):
            return job
        return replace(job, is_isolated=True, task=JudgeAnswer(sources=sources) if judged else job.task)

    return list(map(isolated, jobs) if settings.solutions else jobs)


def check(
    workload: Workload, settings: Settings, *, in_other_python: bool = False, is_of_models: bool = False
) -> None:
    """Refuses an empty workload, or a mistyped backend, implementation or knob, before anything starts."""
    if not workload.cases:
        raise FarmError("nothing to run: the input has no command that parses")
    check_kernel_flags([case.signature for case in workload.cases], settings, in_other_python=in_other_python)
    if settings.tuning_db:
        _warn_of_untuned_cases(read_database(settings.tuning_db), workload.cases)
    if settings.cpu_cache == "weights" and not is_of_models:
        _warn_of_warm_cases(workload.cases)


def own_implementations(cases: Sequence[Case], settings: Settings) -> set[str]:
    """Returns the names of the user's implementations that the cases get because no flag chooses another."""
    chooser = KernelChooser([case.signature for case in cases], settings)
    return {
        name
        for case in cases
        for backend in settings.backend
        for name in chooser.own_names(case.signature, backend)
    }


def _warn_of_untuned_cases(database: Database, cases: Sequence[Case]) -> None:
    if absent := [case for case in cases if not find_winners(database, case.signature)]:
        log.warning(
            "%s has no entry for %d of %s, which will run the default; the first is at %s:%d",
            *(database.file, len(absent), counted(len(cases), "case"), absent[0].file, absent[0].line),
        )


def _warn_of_warm_cases(cases: Sequence[Case]) -> None:
    warm = [case for case in cases if not (case.signature.weight_positions() or case.signature.held_bytes())]
    if warm:
        names = ", ".join(f"{case.signature.op} ({case.file}:{case.line})" for case in warm[:_MOST_NAMED])
        more = f" and {len(warm) - _MOST_NAMED:,} more" if len(warm) > _MOST_NAMED else ""
        log.warning(
            "--cpu-cache weights leaves %s warm, for lack of weights: %s%s; --cpu-cache cold evicts every input",
            *(counted(len(warm), "case"), names, more),
        )
