"""The software that an entry was measured with, and what it means when that has changed."""

import re
from collections.abc import Mapping

from farm.core.environment import LIBRARIES, Environment

PLUGIN = "plugin "
"""Begins the name of a plugin among the versions. Its version is a digest of its source."""


def versions_in(environment: Environment, backend: str) -> dict[str, str]:
    """Eager and Inductor are parts of torch, and so have no version of their own."""
    versions = {name: getattr(environment, name) for name in LIBRARIES}
    versions["farm"] = release(environment.farm or "")
    own = environment.backends.get(backend)
    if own and release(own) != release(versions["torch"] or ""):
        versions[backend] = own
    return {name: str(version) for name, version in versions.items() if version}


def release(version: str) -> str:
    """Without the build's label, as in 2.13.0+cpu."""
    return version.partition("+")[0]


def age_order(name: str, version: str) -> tuple[int, ...]:
    """Sorts the newest last. A digest has no order."""
    if name.startswith(PLUGIN):
        return ()
    return tuple(map(int, re.findall(r"[0-9]{1,18}", release(version))))


def difference(versions: Mapping[str, str], current: Mapping[str, str]) -> str | None:
    """Such as `torch 2.12.0, now 2.13.0`. What only one side records is no difference."""
    changes = [
        f"{name} {version}, now {current[name]}"
        for name, version in sorted(versions.items())
        if release(current.get(name, version)) != release(version)
    ]
    return "; ".join(changes) or None
