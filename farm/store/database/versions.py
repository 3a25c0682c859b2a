"""The software that an entry was measured with, and what it means when that has changed."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from farm.core.environment import LIBRARIES, Environment

if TYPE_CHECKING:
    from packaging.version import Version

PLUGIN = "plugin "
"""Among the versions, a plugin's name begins with this. A plugin's version is a digest of its source."""


def versions_in(environment: Environment, backend: str) -> dict[str, str]:
    """Returns the versions that a backend's result depends on.

    Eager and Inductor are parts of torch, and so have no version of their own.
    """
    versions = {name: getattr(environment, name) for name in LIBRARIES}
    versions["farm"] = release(environment.farm or "")
    own = environment.backends.get(backend)
    if own and release(own) != release(versions["torch"] or ""):
        versions[backend] = own
    return {name: str(version) for name, version in versions.items() if version}


def release(version: str) -> str:
    """Returns the version without its build label, such as the `+cpu` of 2.13.0+cpu."""
    return version.partition("+")[0]


def age_order(name: str, version: str) -> "Version":
    """Returns a key that sorts the newest version last. All digests of a plugin get the same key."""
    # A pair's side may read a database in an environment that has only torch, and it never sorts versions.
    from packaging.version import Version

    if name.startswith(PLUGIN):
        return Version("0")
    try:
        return Version(release(version))
    except ValueError:  # Vendors have forms of their own, such as 6.4.43482-0f2d60242.
        return Version(".".join(re.findall(r"[0-9]{1,18}", release(version))) or "0")


def difference(versions: Mapping[str, str], current: Mapping[str, str]) -> str | None:
    """Describes the changed versions, as in `torch 2.12.0, now 2.13.0`. A name that one side lacks is ignored."""
    changes = [
        f"{name} {version}, now {current[name]}"
        for name, version in sorted(versions.items())
        if release(current.get(name, version)) != release(version)
    ]
    return "; ".join(changes) or None
