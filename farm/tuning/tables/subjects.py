"""Finds the implementations that get a table of configs, and says which config may run which case."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.engine.case_jobs import call_seconds, stated_config
from farm.inputs.workload import Case
from farm.kernels.triton.knobs import triton_knobs
from farm.tuning.search_log import SearchLog
from farm.tuning.space import Family, default_backend, families
from registry import RegistryError, Signature, Target
from registry.identity import twins
from registry.implementation_record import Implementation
from registry.implementations import EMULATED, has_added_implementations, implementations, implementations_for

_SAMPLED_CONFIGS = 24


@dataclass
class Subject:
    """A Subject is a user's implementation of one op and direction, on one kind of device. It gets one table."""

    kind: str
    target: Target
    implementation: Implementation
    settings: Settings
    pinned: Mapping[str, Any]
    cases: list[Case] = field(default_factory=list)
    """These are the listed cases that the implementation takes."""
    logs: dict[str, SearchLog] = field(default_factory=dict)
    """These are the searches of those cases, by key. A budget may have left some cases without one."""

    def __str__(self) -> str:
        return f"{self.implementation.name} ({self.op} {self.direction}, {self.kind})"

    @property
    def op(self) -> str:
        """Returns the op of the cases."""
        return self.cases[0].signature.op

    @property
    def direction(self) -> str:
        """Returns the direction of the cases."""
        return self.cases[0].signature.direction

    @property
    def backend(self) -> str:
        """Returns the default's backend. The others are left out, as they compile a kernel for each size."""
        return default_backend(self.settings)

    @cached_property
    def autotuners(self) -> dict[str, dict[str, list[str]]]:
        """Returns the configs of the autotuned Triton kernels that the implementation launched in any case."""
        name = self.implementation.name
        found = (log.autotuners.get(name, {}) for log in self.logs.values())
        return {name: {knob: configs for kernels in found for knob, configs in kernels.items()}}

    def owns(self, candidate: Candidate) -> bool:
        """Says whether the candidate is one config of this implementation.

        A candidate that leaves the choice to Triton's own tuner is not.
        """
        is_own = (candidate.backend, candidate.implementation) == (self.backend, self.implementation.name)
        is_autotuned = bool(self.autotuners[self.implementation.name])
        return is_own and (not is_autotuned or bool(triton_knobs(candidate.config)))

    def allows(self, signature: Signature, candidate: Candidate) -> bool:
        """Says whether the implementation's `where` allows this config for the case."""
        try:
            return self.implementation.allows(signature, candidate.config)
        except RegistryError:  # It raised at a size that its author had not foreseen.
            return False

    def _family(self, signature: Signature) -> Family | None:
        """Returns the configs that a search of the case would have, or None if it would have none."""
        settings = replace(self.settings, backend=(self.backend,), implementation=self.implementation.name)
        return next(iter(families(signature, self.target, settings, self.pinned, self.autotuners)), None)

    def some_configs(self, signature: Signature) -> list[Candidate]:
        """Returns a sample of the configs that are allowed for the case. It is the same in every session.

        It includes the config with the smallest numbers, since small tiles fit most sizes.
        """
        try:
            family = self._family(signature)
            return self._sample(family) if family else []
        except Exception:  # The user's `narrow` or `where` may raise anything at a size that was not listed.
            return []

    @staticmethod
    def _sample(family: Family) -> list[Candidate]:
        smallest = tuple(
            values.index(min(values)) if all(type(value) is int for value in values) else index
            for index, values in zip(family.origin, family.knobs.values(), strict=True)
        )
        points = [family.origin, smallest, *family.sample(random.Random(0), _SAMPLED_CONFIGS)]
        return list(dict.fromkeys(map(family.candidate, filter(family.allows, points))))

    @cached_property
    def slowdowns(self) -> dict[str, dict[Candidate, float]]:
        """Returns, for each searched case, the time of each config that was timed, over that of the best one."""
        found = {}
        for key, log in self.logs.items():
            if times := {config: time_us for config, time_us in log.times.items() if self.owns(config)}:
                best_us = min(times.values())
                found[key] = {config: time_us / best_us for config, time_us in times.items()}
        return found

    def default_of(self, key: str) -> tuple[Candidate, float] | None:
        """Returns a listed case's default with its time in the baseline, or None if it has no such time."""
        log = self.logs.get(key)
        time_us = log.baseline["median_us"] if log and log.passes(log.default) else None
        return (log.default, time_us) if log and time_us else None

    def call_seconds(self, case: Case) -> float:
        """Estimates the time of one call, from how the searched cases compare with their estimates."""
        return self._slowness * call_seconds(case.signature)

    @cached_property
    def _slowness(self) -> float:
        timed = [case for case in self.cases if case.key in self.slowdowns]
        largest = max(timed, key=lambda case: call_seconds(case.signature))
        times = self.logs[largest.key].times
        best_us = min(times[config] for config in self.slowdowns[largest.key])
        return best_us / 1e6 / max(call_seconds(largest.signature), 1e-9)

    @cached_property
    def control(self) -> Candidate | None:
        """Returns the op's own kernel. If even that fails on a case, the fault lies with the case."""
        for own in implementations(self.op, self.target):
            if not own.is_users_own and not own.drop_in and own.name != EMULATED:
                return Candidate.of("eager", own.name, own.default_config)
        return None


def _users_implementations(
    signature: Signature, settings: Settings, target: Target | None = None
) -> list[Implementation]:
    """Returns the implementations of a case that the user wrote, and that the run searches."""
    found: dict[str, Implementation] = {}
    for offered in implementations_for(signature, target):
        if offered.is_users_own and settings.implementation in (None, "all", offered.name):
            found.setdefault(offered.name, offered)
    if not any(offered.drop_in for offered in found.values()):
        return list(found.values())
    # What a twin op lends has a builder of the registry's, so only the lender tells who wrote it.
    ops = {signature.op, *(twin.op for twin in twins(signature))}
    written = {own.name for op in ops for own in implementations(op, target) if own.is_users_own}
    return [offered for name, offered in found.items() if name in written]


def may_have_tables(cases: Sequence[Case], settings: Settings) -> bool:
    """Says whether a user's implementation takes part. Its Triton configs are known only once it has run."""
    return has_added_implementations() and any(
        _users_implementations(case.signature, settings) for case in cases
    )


def subjects_in(
    cases: Sequence[Case], logs: Mapping[tuple[str, str], SearchLog], settings: Settings
) -> Iterator[Subject]:
    """Yields each user's implementation that has several configs, for each op, direction and kind of device."""
    targets = {kind: Target.parse(log.baseline["target"]) for (_, kind), log in logs.items()}
    pinned = stated_config(cases, settings)
    for kind, target in targets.items():
        found: dict[tuple[str, str, str], Subject] = {}
        for case in cases:
            signature = case.signature
            for own in _users_implementations(signature, settings, target):
                if own.space_for(signature, target) is not None:
                    new = Subject(kind, target, own, settings, pinned)
                    subject = found.setdefault((signature.op, signature.direction, own.name), new)
                    subject.cases.append(case)
                    if log := logs.get((case.key, kind)):
                        subject.logs[case.key] = log
        yield from filter(_has_a_choice, found.values())


def _has_a_choice(subject: Subject) -> bool:
    own = subject.implementation
    if own.drop_in and subject.backend != "eager":
        return False
    knobs = {**own.space, **subject.autotuners[own.name]}
    return bool(own.wider and subject.autotuners[own.name]) or any(
        len(values) > 1 and knob not in subject.pinned for knob, values in knobs.items()
    )
