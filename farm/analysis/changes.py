"""What differs between two runs, other than their times."""

import json
from collections import defaultdict

from farm.core.environment import SOMETIMES_UNKNOWN
from farm.core.manifest import RunSetup
from farm.core.settings import Settings, flag, setting_differences
from farm.core.verdicts import Change

Conditions = dict[str, str]

_CHOICES_OF_KERNEL = ("implementation", "knob", "tuning_db", "max_batch", "tolerance_scale")
_MOST_VALUES = 4
_TIMING = [name for name in Settings().measurement() if name != "each_kind"]  # kinds are compared anyway


def conditions(run: RunSetup) -> Conditions:
    """A run's devices, software and settings as flat text."""
    found = defaultdict(set)
    for environment in run.environments.values():
        for name, value in environment.conditions().items():
            if name != "threads" and (name, value) != (
                "kind",
                environment.device,
            ):  # these are listed elsewhere
                found[name].add(value)
    flat = {name: _listed(sorted(values)) for name, values in found.items()}
    for name in (*_TIMING, *_CHOICES_OF_KERNEL):
        if (value := getattr(run.settings, name)) not in (None, ()):
            flat[flag(name)] = value if isinstance(value, str) else json.dumps(value)
    return flat | {f"plugin {each.origin.rpartition('/')[2]}": each.digest[:12] for each in run.plugins}


def devices(run: RunSetup) -> set[tuple[str, str]]:
    """Each kind, with its target."""
    return {(each.kind, each.target) for each in run.environments.values()}


def changes(base: Conditions, new: Conditions) -> list[Change]:
    return [
        Change(name, base.get(name, "-"), new.get(name, "-"))
        for name in {**new, **base}
        if base.get(name) != new.get(name)
        if name not in SOMETIMES_UNKNOWN or (name in base and name in new)
    ]


def obstacles(base: RunSetup, new: RunSetup) -> list[str]:
    """Why the times of two runs measure different things."""
    found = []
    if not devices(base) & devices(new):
        old, now = (
            _listed([f"{kind} ({target})" for kind, target in sorted(devices(each))]) for each in (base, new)
        )
        found.append(f"the device was {old} and is now {now}")
    return found + setting_differences(base.settings, new.settings, _TIMING)


def _listed(values: list[str]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(values[:_MOST_VALUES]) + more
