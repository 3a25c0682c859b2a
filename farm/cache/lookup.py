"""Finds the entry that a kernel needs, or says why the cache does not have it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from farm.cache.entry import Damaged, Entry, backend_of, entry_name
from farm.cache.ingredients import differences
from farm.cache.store import Cache

HIT, MISS, DAMAGED = "hit", "miss", "damaged"
STALE = "stale"
"""A miss for this very target and thread count: the code or the compiler has moved on."""
UNPROVEN = "unproven"
"""A model's entry that is sound and suits this machine. Only running the model can tell more."""


class Miss(Exception):
    def __init__(self, reason: str, verdict: str = MISS) -> None:
        super().__init__(reason)
        self.verdict = verdict


def find(cache: Cache, ingredients: Mapping[str, Any]) -> Entry:
    """Raises `Miss` with how the nearest entry differs."""
    wanted, names = entry_name(ingredients), cache.names([ingredients["key"]])
    if wanted in names:
        return sound_entry(cache, wanted)
    others = []
    for name in names:
        if backend_of(name) == ingredients["backend"]:
            with contextlib.suppress(Damaged):
                others.append(cache.read(name).ingredients)
    if not others:
        raise Miss("it was never built")

    def distance(stored: Mapping[str, Any]) -> tuple[bool, int]:
        return stored["target"] != ingredients["target"], len(differences(stored, ingredients))

    raise miss_of(min(others, key=distance), ingredients)


def sound_entry(cache: Cache, name: str) -> Entry:
    try:
        return cache.read(name)
    except Damaged as damage:
        raise Miss(str(damage), DAMAGED) from None


def miss_of(stored: Mapping[str, Any], here: Mapping[str, Any]) -> Miss:
    same_choice = all(
        stored[name] == here[name] for name in ("target", "threads", "implementation", "config")
    )
    return Miss("; ".join(differences(stored, here)), STALE if same_choice else MISS)
