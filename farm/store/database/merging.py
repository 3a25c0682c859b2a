"""Makes one entry per case and place out of many. Their order does not matter."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from farm.core.settings import ARITHMETIC
from farm.store.database.entry import Entry
from farm.store.database.versions import age_order, difference

if TYPE_CHECKING:
    from packaging.version import Version


def merge_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Returns the best entry for each case and place, sorted by place, op and key. Stale entries are flagged."""
    rivals = defaultdict(list)
    for entry in _flag_stale(list(entries)):
        rivals[entry.place, entry.key].append(entry)
    return sorted(map(_best, rivals.values()), key=lambda entry: (entry.place, entry.op, entry.key))


def _flag_stale(entries: Sequence[Entry]) -> list[Entry]:
    """Sets `stale` on each entry whose versions are older than the newest ones for its device."""
    newest: defaultdict[tuple[str, str], dict[str, tuple[Version, str, str]]] = defaultdict(dict)
    for entry in entries:
        seen = newest[entry.target, entry.device]
        for name, version in entry.versions.items():
            ranked = age_order(name, version), entry.measured, version
            seen[name] = max(seen.get(name, ranked), ranked)
    current = {device: {name: latest[-1] for name, latest in seen.items()} for device, seen in newest.items()}
    return [
        replace(entry, stale=difference(entry.versions, current[entry.target, entry.device]))
        for entry in entries
    ]


def _best(rivals: Sequence[Entry]) -> Entry:
    if len(rivals) == 1:
        return rivals[0]
    current = [entry for entry in rivals if not entry.stale] or rivals
    # Neither times nor gains from different timers can be ranked, so the timer that was used last decides.
    _, timer = max((entry.measured, entry.timer) for entry in current)
    by_default = defaultdict(list)
    for entry in (entry for entry in current if entry.timer == timer):
        by_default[entry.default, entry.gain is None, *map(entry.setting, ARITHMETIC)].append(entry)
    # A gain is a ratio within one process, so unlike a time it does not depend on how busy the machine was.
    # Gains over different defaults say nothing about each other, and there the time decides.
    finalists = [
        max(alike, key=lambda entry: (entry.gain_low or 1.0, -entry.tuned_us, _tie_breaker(entry)))
        for alike in by_default.values()
    ]
    return max(finalists, key=lambda entry: (-entry.tuned_us, _tie_breaker(entry)))


def _tie_breaker(entry: Entry) -> tuple[str, str]:
    return entry.measured, json.dumps(entry.record())
