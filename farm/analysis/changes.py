"""Finds what differs between two runs, other than their times."""

import json
from collections import defaultdict

from farm.core.environment import SOMETIMES_UNKNOWN
from farm.core.manifest import RunSetup
from farm.core.settings import Settings, flag, setting_differences
from farm.core.verdicts import Change

Conditions = dict[str, str]

_CHOICES_OF_KERNEL = ("implementation", "knob", "tuning_db", "max_batch", "tolerance_scale")
_MOST_VALUES = 4
_TIMING = [name for name in Settings().measurement() if name != "each_kind"]  # Kinds are compared anyway.


def conditions(run: RunSetup) -> Conditions:
    """Returns a run's devices, software and settings as text, by name."""
    values_by_name = defaultdict(set)
    for environment in run.environments.values():
        for name, value in environment.conditions().items():
            # The threads are listed with the settings, and a kind that only repeats the device adds nothing.
            if name != "threads" and (name, value) != ("kind", environment.device):
                values_by_name[name].add(value)
    flat = {name: _join_some(sorted(values)) for name, values in values_by_name.items()}
    for name in (*_TIMING, *_CHOICES_OF_KERNEL):
        if (value := getattr(run.settings, name)) not in (None, ()):
            flat[flag(name)] = value if isinstance(value, str) else json.dumps(value)
    return flat | {f"plugin {plugin.origin.rpartition('/')[2]}": plugin.digest[:12] for plugin in run.plugins}


def devices(run: RunSetup) -> set[tuple[str, str]]:
    """Returns each kind of device in the run, with its target."""
    return {(environment.kind, environment.target) for environment in run.environments.values()}


def changes(base: Conditions, new: Conditions) -> list[Change]:
    """Returns the conditions that differ. One that farm cannot always find out counts only if both runs have it."""
    return [
        Change(name, base.get(name, "-"), new.get(name, "-"))
        for name in {**new, **base}
        if base.get(name) != new.get(name)
        if name not in SOMETIMES_UNKNOWN or (name in base and name in new)
    ]


def obstacles(base: RunSetup, new: RunSetup) -> list[str]:
    """Returns the reasons why the times of two runs measure different things."""
    reasons = []
    if not devices(base) & devices(new):
        old, now = (
            _join_some([f"{kind} ({target})" for kind, target in sorted(devices(run))]) for run in (base, new)
        )
        reasons.append(f"the device was {old} and is now {now}")
    return reasons + setting_differences(base.settings, new.settings, _TIMING)


def method_change(base: RunSetup, new: RunSetup) -> str:
    """Returns the timing methods of two runs as text."""
    return f"the method was {base.timing_method or 'an earlier one'} and is now {new.timing_method}"


def _join_some(values: list[str]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(values[:_MOST_VALUES]) + more
