"""What differs between two runs, other than their times."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from farm.regress.verdicts import Change
from farm.settings import SETTINGS, flag

Conditions = dict[str, str]

DEVICE = "device"
# These tell one slot from the next.
_INCIDENTAL = ("cpus", "device_id", "device_memory_bytes", "threads")
_CHOICES_OF_KERNEL = ("implementation", "knob", "tuning_db", "max_batch", "tolerance_scale")
_MOST_VALUES = 4


def conditions(manifest: Mapping[str, Any]) -> Conditions:
    """A run's devices, software and settings as flat text."""
    found = defaultdict(set)
    for environment in manifest["environments"].values():
        for name, value in environment.items():
            for label, each in value.items() if isinstance(value, dict) else [(name, value)]:
                if name not in _INCIDENTAL and each is not None:
                    found[label].add(str(each))
        if environment["kind"] == environment.get(DEVICE):
            found["kind"].discard(environment["kind"])
    flat = {name: _listed(sorted(values)) for name, values in found.items() if values}
    for name in (*timing_settings(), *_CHOICES_OF_KERNEL):
        if (value := manifest["settings"].get(name, SETTINGS[name].default)) not in (None, [], ()):
            flat[flag(name)] = value if isinstance(value, str) else json.dumps(value)
    for plugin in manifest.get("plugins", ()):
        flat[f"plugin {plugin['origin'].rpartition('/')[2]}"] = plugin["digest"][:12]
    return flat


def timing_settings() -> list[str]:
    """--each-kind decides where a case runs, and kinds are compared by themselves."""
    return [
        name for name, spec in SETTINGS.items() if spec.metadata.get("measurement") and name != "each_kind"
    ]


def devices(manifest: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Each kind, with its target."""
    return {(each["kind"], each["target"]) for each in manifest["environments"].values()}


def changes(base: Conditions, new: Conditions) -> list[Change]:
    return [
        Change(name, base.get(name, "-"), new.get(name, "-"))
        for name in {**new, **base}
        if base.get(name) != new.get(name)
    ]


def obstacles(base: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Why the times of two runs measure different things."""
    found = []
    if not devices(base) & devices(new):
        old, now = (
            _listed([f"{kind} ({target})" for kind, target in sorted(devices(each))]) for each in (base, new)
        )
        found.append(f"the device was {old} and is now {now}")
    for name in timing_settings():
        old, now = (each["settings"].get(name, SETTINGS[name].default) for each in (base, new))
        if old != now:
            found.append(f"{flag(name)} was {old} and is now {now}")
    return found


def _listed(values: list[str]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(values[:_MOST_VALUES]) + more
