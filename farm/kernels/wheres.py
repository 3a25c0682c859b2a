"""Asks the implementations' `where` functions before any work, so that a fault in one is a plain error."""

import contextlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from farm.core.candidate import Candidate
from farm.core.errors import FarmError
from farm.core.formatting import counted
from registry import RegistryError, Signature
from registry.implementation_record import Implementation
from registry.implementations import has_where, implementations_for
from registry.subspace import MOST_LISTED

log = logging.getLogger(__name__)

# Each case tries its default. All other configs are tried too, until there were this many calls.
_MOST_CALLS = 300_000


@contextlib.contextmanager
def reported_as_user_error() -> Iterator[None]:
    """Turns the error of a faulty `where` into one that is printed without a traceback."""
    try:
        yield
    except RegistryError as error:
        raise FarmError(str(error)) from None


def check_wheres(signatures: Sequence[Signature], wanted: str | None, config: Mapping[str, Any]) -> None:
    """Raises `FarmError` for a `where` that is faulty, and warns of the cases for which one allows nothing.

    `wanted` and `config` are the values of --implementation and --knob.
    """
    calls, left_out = 0, defaultdict[str, dict[Signature, str]](dict)
    own = {knob for knob in config if "." not in knob}
    for signature in signatures:
        for entry in _with_where(signature):
            if not entry.where or wanted not in (None, "all", entry.name) or not own <= entry.space.keys():
                continue
            with reported_as_user_error():
                if not entry.allows(signature, config):
                    left_out[entry.name][signature] = entry.why_forbidden(signature, config)
                if calls < _MOST_CALLS:
                    calls += min(MOST_LISTED, math.prod(len(entry.space[knob]) for knob in entry.where.knobs))
                    _ = entry.where.subspace(signature, entry.space).size
    for name, reasons in left_out.items():
        signature, reason = next(iter(reasons.items()))
        log.warning(
            "%s will not run on %s, such as %s: %s",
            *(name, counted(len(reasons), "case"), signature.command(), reason),
        )


def is_allowed(signature: Signature, candidate: Candidate) -> bool:
    """Says whether no `where` forbids the candidate on the case."""
    named = [entry for entry in _with_where(signature) if entry.name == candidate.implementation]
    with reported_as_user_error():
        return not named or any(entry.allows(signature, candidate.config) for entry in named)


def _with_where(signature: Signature) -> list[Implementation]:
    try:
        return [entry for entry in implementations_for(signature) if entry.where] if has_where() else []
    except RegistryError:  # The base side of a pair may lack an op that the new side adds.
        return []
