"""This module says which kernels the settings and a tuning database choose for a case.

Both a run and `farm.load_kernel` ask it, so they choose alike.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.errors import FarmError, check_choice
from farm.core.jobs import Winner
from farm.core.settings import Settings
from farm.kernels.backends import backend_named
from farm.kernels.knobs import config_for, config_from_words
from farm.kernels.wheres import check_wheres, is_allowed
from farm.store.database.reading import Database, read_database
from farm.store.vendors import solution_text
from registry import RegistryError, Signature, ops
from registry.implementation_record import REFERENCE, Implementation
from registry.implementations import (
    has_added_implementations,
    implementations,
    implementations_for,
    on_request,
)


class KernelChoice(NamedTuple):
    """A KernelChoice is one kernel to run for a case, before it is known on which device."""

    candidate: Candidate
    winners: Mapping[Place, Winner | None]
    """A winner replaces the candidate at its place. At a place that has None, the candidate stays."""


class KernelChooser:
    """A KernelChooser gives each of its cases one choice for every backend and implementation."""

    def __init__(
        self, signatures: Sequence[Signature], settings: Settings, *, with_own: bool = False
    ) -> None:
        """Unless a flag chooses, a case gets its most preferred implementation.

        If `with_own` is true, it also gets every implementation that a plugin or a solution added for it.
        """
        self._settings, self._backends, self._with_own = settings, settings.backend, with_own
        self._database = read_database(settings.tuning_db) if settings.tuning_db else None
        config = config_from_words(settings.knob, signatures, settings.backend)
        self._configs = {backend: config_for(config, backend) for backend in settings.backend}
        self._own_knobs = {knob for knob in config if "." not in knob}
        self._candidates: dict[tuple[str, str], Candidate] = {}
        self._has_plugins = has_added_implementations()

    def choices_for(self, signature: Signature) -> Iterator[KernelChoice]:
        """Yields the case's choices in the order of --backend."""
        winners = find_winners(self._database, signature) if self._database else {}
        for backend in self._backends:
            own_winners = {
                place: winner if winner and self._backend_to_replace(winner) == backend else None
                for place, winner in winners.items()
            }
            for name in self._implementation_names(signature, backend):
                if (backend, name) not in self._candidates:
                    self._candidates[backend, name] = Candidate.of(backend, name, self._configs[backend])
                yield KernelChoice(self._candidates[backend, name], own_winners)

    def own_names(self, signature: Signature, backend: str) -> list[str]:
        """Returns the user's implementations that run because no flag chooses another."""
        if self._settings.implementation not in (None, "all") or self._database or not self._has_plugins:
            return []
        return _names(
            entry
            for entry in _registered_for(signature)
            if entry.is_users_own
            if self._own_knobs <= entry.space.keys() and (backend == "eager" or not entry.drop_in)
        )

    def _implementation_names(self, signature: Signature, backend: str) -> list[str]:
        """The empty name stands for the most preferred implementation that accepts a case."""
        wanted = self._settings.implementation
        if wanted not in (None, "all"):
            return [wanted or ""]
        own = self.own_names(signature, backend) if self._with_own else []
        if not (own or wanted or (self._with_own and self._settings.solutions and not self._database)):
            return [""]
        regular = _names(entry for entry in _registered_for(signature) if not entry.drop_in)
        if not wanted and REFERENCE not in regular and own in ([], regular[:1]):
            return [""]  # A case that the plugin declines passes to the next implementation.
        if not wanted and self._own_knobs:
            return own or [""]
        return list(dict.fromkeys([*regular, *own])) or [""]

    def _backend_to_replace(self, winner: Winner) -> str:
        """A winner replaces its own backend's kernel, or the first backend's if its own is not listed."""
        backend = winner.candidate.backend
        return backend if backend in self._backends else self._backends[0]


def find_winners(database: Database, signature: Signature) -> dict[Place, Winner | None]:
    """Returns the case's winner for each place at which the database knows the case.

    An entry for the case takes precedence over a range of sizes, even if the entry keeps the default. A range
    leaves out the sizes at which `where` forbids its winner.
    """
    winners: dict[Place, Winner | None] = {
        place: Winner(signature.key, signature.command(), entry.winner, searched_key=entry.key)
        for place, entry in database.ranges_for(signature).items()
        if is_allowed(signature, entry.winner)
    }
    for place, entry in database.entries_for(signature).items():
        winner = Winner(entry.key, entry.command, entry.winner, solution_text(entry.solution))
        winners[place] = winner if entry.beats_default else None
    return winners


def check_kernel_flags(
    signatures: Sequence[Signature], settings: Settings, *, in_other_python: bool = False
) -> None:
    """Refuses a backend, an implementation, a knob or a `where` that is mistyped or cannot be used.

    Kernels that run `in_other_python` have that environment's backends, which need not be installed here.
    """
    for backend in map(backend_named, settings.backend):
        if settings.runs_here and not in_other_python and backend.version() is None:
            raise FarmError(backend.install_hint)
    config = config_from_words(settings.knob, signatures, settings.backend)
    if settings.implementation not in (None, "all"):
        op_names = {op.name for op in ops()} | {signature.op for signature in signatures}
        known = {implementation.name for op in op_names for implementation in implementations(op)}
        known |= {implementation.name for implementation in on_request()}
        check_choice(settings.implementation, sorted(known), "unknown implementation")
    if settings.tuning_db and (settings.implementation or settings.knob):
        raise FarmError("--tuning-db chooses each case's implementation and knobs; leave those flags out")
    check_wheres(signatures, settings.implementation, config)


def _registered_for(signature: Signature) -> list[Implementation]:
    """The base side of a pair may lack an op that the new side adds."""
    try:
        return implementations_for(signature)
    except RegistryError:
        return []


def _names(entries: Iterable[Implementation]) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in entries))
