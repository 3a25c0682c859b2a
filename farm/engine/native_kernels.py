"""Finds the kernels of a job that may have native code, and makes the jobs that build them."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob, FailedBuilds
from farm.core.tasks import Compile, Race
from farm.engine.pairs import CompileSide, Pair, SideCode, SideKernel
from farm.kernels.native.description import LANGUAGES
from farm.kernels.native.hints import mentions_native_code
from farm.kernels.plugin_sources import Plugin
from farm.kernels.problem_sets.loading import solution_sources
from registry.implementation_record import REFERENCE
from registry.implementations import implementations


def build_job(job: CaseJob, target: str | None, *, is_untrusted: bool = True) -> CaseJob:
    """Returns a job that makes the native builds of the job's candidate for a target, or else for the slot's own.

    Untrusted code gets a fork of its own. There its function may also be called, to find the builds that start late.
    """
    task = Compile(target=target, is_native_only=True, may_call=is_untrusted)
    return replace(job, id=f"{job.id}/build", task=task, cost=1.0, is_isolated=is_untrusted)


def after_build(job: CaseJob, value: Any) -> CaseJob:
    """Takes the value of the job's `build_job`, if there is one. The job then repeats no build that has failed."""
    return replace(job, failed_builds={**job.failed_builds, **failures_in(value)})


def failures_in(value: Any) -> FailedBuilds:
    """Returns the failed builds in the value of a compile job, which is None if its process has died."""
    return {key: tuple(failure) for key, failure in (value or {}).get("failures", {}).items()}


@dataclass(frozen=True)
class NativeKernel:
    """A NativeKernel is one candidate of one job, which may have native code."""

    job: CaseJob
    """This is the job, with that candidate as its own."""
    is_solution: bool
    side: SideKernel | None = None

    @property
    def implementation(self) -> tuple[object, ...]:
        """Names the code. Each side of a pair has its own version of it."""
        return self.job.op, self.job.candidate.implementation, self.side and id(self.side.code)

    @property
    def config(self) -> tuple[object, ...]:
        """Names the code with its knobs, on one kind of device."""
        return *self.implementation, self.job.candidate.config_text, self.job.kind

    @property
    def identity(self) -> tuple[object, ...]:
        """Kernels with one identity are expected to need the same builds.

        If no knob is stated, `where` or a tuning database may choose other knobs for each case.
        """
        job = self.job
        may_vary = job.winners or not (job.candidate.config or self.is_solution)
        return *self.config, job.key if may_vary else job.dtype

    def build_job(self, target: str | None, *, may_call: bool) -> CaseJob:
        """Returns the job that makes this kernel's builds."""
        job = build_job(self.job, target, is_untrusted=may_call or self.is_solution)
        if self.side is None:
            return job
        pair = self.job.task
        assert isinstance(pair, Pair)
        assert isinstance(job.task, Compile)
        # The pair's worker must stay, since it keeps the sides' templates. It is the side that gets a new fork.
        task = CompileSide(
            pair=replace(pair, wave=f"{pair.wave}/build"), role=self.side.role, compile=job.task
        )
        return replace(job, task=task, is_isolated=False)


class NativeHints:
    """A NativeHints says which candidates are worth building ahead. Without a user's code, none is."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins
        self._sides: dict[int, tuple[SideCode, bool, bool]] = {}
        self._hint = functools.cache(self._find_hint)

    @functools.cached_property
    def _mentions(self) -> tuple[bool, bool]:
        return _mentions_in(self._plugins)

    def may_build(self, op: str, candidate: Candidate) -> bool:
        """Says whether a candidate of the loaded plugins may have native code."""
        return any(self._hint(op, candidate.implementation))

    def kernels_of(self, job: CaseJob) -> Iterator[NativeKernel]:
        """Yields the job's kernels that may have native code."""
        if isinstance(task := job.task, Pair):
            for side in (task.base, task.new):
                if any(hint := self._side_hint(side.code)) and side.candidate.implementation != REFERENCE:
                    yield NativeKernel(
                        replace(job, candidate=side.candidate, winners=side.winners), hint[1], side
                    )
        elif not any(self._mentions):
            return
        elif isinstance(task, Race):
            for candidate in (entrant.candidate for entrant in task.entrants if not entrant.failure):
                if any(hint := self._hint(job.op, candidate.implementation)):
                    yield NativeKernel(replace(job, candidate=candidate, stage=None, race=None), hint[1])
        else:
            candidates = [
                job.candidate,
                *(winner.candidate for winner in (job.winners or {}).values() if winner),
            ]
            hints = [self._hint(job.op, candidate.implementation) for candidate in candidates]
            if any(map(any, hints)):
                yield NativeKernel(job, any(is_solution for _, is_solution in hints))

    def _find_hint(self, op: str, name: str) -> tuple[bool, bool]:
        """Says whether the name may stand for a plugin's native code, and whether for a solution's."""
        if name == REFERENCE or not any(self._mentions):
            return False, False
        entries = [
            entry for entry in implementations(op) if (entry.name == name if name else not entry.drop_in)
        ]
        if not entries:  # The implementation is lent by a twin of the op.
            return self._mentions[0], False
        solutions = [solution_sources(op, entry.name) for entry in entries if not entry.is_built_in]
        files = (file for sources in solutions for file in sources.items())
        return self._mentions[0] and not all(solutions), any(
            path.endswith(tuple(LANGUAGES)) or mentions_native_code(text) for path, text in files
        )

    def _side_hint(self, code: SideCode) -> tuple[bool, bool]:
        """A side's plugins are not loaded in this process, so all their text counts for each of its candidates."""
        if id(code) not in self._sides:  # The code is kept too, so that its id is not used again.
            self._sides[id(code)] = code, *_mentions_in(code.plugins)
        return self._sides[id(code)][1:]


def _mentions_in(plugins: Iterable[Plugin]) -> tuple[bool, bool]:
    """Says whether a plugin mentions native code, and whether a solution does."""
    sets = [
        plugin.problem_set for plugin in plugins if any(map(mentions_native_code, plugin.sources.values()))
    ]
    return None in sets, any(files and files.are_solutions for files in sets)
