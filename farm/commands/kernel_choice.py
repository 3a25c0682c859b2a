"""This module says which kernels the settings and a tuning database choose for a case.

Both a run and `farm.load_kernel` ask it, so they choose alike.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from farm.analysis.case_identity import times_every_implementation
from farm.core.candidate import Candidate
from farm.core.environment import Place
from farm.core.errors import FarmError, check_choice
from farm.core.jobs import Winner
from farm.core.settings import Settings
from farm.kernels.backends import backend_named
from farm.kernels.knobs import config_for, config_from_words
from farm.store.database.reading import Database, read_database
from farm.store.vendors import solution_text
from registry import Signature, ops
from registry.implementations import implementations


class KernelChoice(NamedTuple):
    """A KernelChoice is one kernel to run for a case, before it is known on which device."""

    candidate: Candidate
    winners: Mapping[Place, Winner | None]
    """A winner replaces the candidate at its place. At a place that has None, the candidate stays."""


class KernelChooser:
    """A KernelChooser gives each of its cases one choice for every backend and implementation."""

    def __init__(
        self, signatures: Sequence[Signature], settings: Settings, *, one_each: bool = False
    ) -> None:
        """With --solutions every implementation runs by default, unless the caller needs `one_each`."""
        self._backends = settings.backend
        self._database = read_database(settings.tuning_db) if settings.tuning_db else None
        runs_all = times_every_implementation(settings) and not one_each
        wanted = "all" if runs_all else settings.implementation
        config = config_from_words(settings.knob, signatures, settings.backend)
        self._candidates = {
            (op, backend): [
                Candidate.of(backend, name, config_for(config, backend))
                for name in _implementation_names(op, wanted)
            ]
            for op in {signature.op for signature in signatures}
            for backend in settings.backend
        }

    def choices_for(self, signature: Signature) -> Iterator[KernelChoice]:
        """Yields the case's choices in the order of --backend."""
        winners = find_winners(self._database, signature) if self._database else {}
        for backend in self._backends:
            own_winners = {
                place: winner if winner and self._backend_to_replace(winner) == backend else None
                for place, winner in winners.items()
            }
            for candidate in self._candidates[signature.op, backend]:
                yield KernelChoice(candidate, own_winners)

    def _backend_to_replace(self, winner: Winner) -> str:
        """A winner replaces its own backend's kernel, or the first backend's if its own is not listed."""
        backend = winner.candidate.backend
        return backend if backend in self._backends else self._backends[0]


def find_winners(database: Database, signature: Signature) -> dict[Place, Winner | None]:
    """Returns the case's winner for each place at which the database knows the case.

    An entry for the case takes precedence over a range of sizes, even if the entry keeps the default.
    """
    winners: dict[Place, Winner | None] = {
        place: Winner(signature.key, signature.command(), entry.winner, searched_key=entry.key)
        for place, entry in database.ranges_for(signature).items()
    }
    for place, entry in database.entries_for(signature).items():
        winner = Winner(entry.key, entry.command, entry.winner, solution_text(entry.solution))
        winners[place] = winner if entry.beats_default else None
    return winners


def check_kernel_flags(
    signatures: Sequence[Signature], settings: Settings, *, in_other_python: bool = False
) -> None:
    """Refuses a backend, an implementation or a knob that is mistyped or cannot be used.

    Kernels that run `in_other_python` have that environment's backends, which need not be installed here.
    """
    for backend in map(backend_named, settings.backend):
        if settings.runs_here and not in_other_python and backend.version() is None:
            raise FarmError(backend.install_hint)
    config_from_words(settings.knob, signatures, settings.backend)
    if settings.implementation not in (None, "all"):
        op_names = {op.name for op in ops()} | {signature.op for signature in signatures}
        known = {implementation.name for op in op_names for implementation in implementations(op)}
        check_choice(settings.implementation, sorted(known), "unknown implementation")
    if settings.tuning_db and (settings.implementation or settings.knob):
        raise FarmError("--tuning-db chooses each case's implementation and knobs; leave those flags out")


def _implementation_names(op: str, wanted: str | None) -> list[str]:
    """The empty name stands for the most preferred implementation that accepts a case."""
    if wanted != "all":
        return [wanted or ""]
    names = (implementation.name for implementation in implementations(op) if not implementation.drop_in)
    return list(dict.fromkeys(names)) or [""]
