"""Finds the types of device.

Each module here exposes one as `TYPE`, and imports torch only when it opens a device.
"""

import functools

from farm.core.discovery import discover
from farm.core.errors import FarmError
from farm.kernels.devices._type import DeviceType
from registry import Target
from registry.errors import suggestion
from registry.target import TARGET_KINDS


@functools.cache
def device_types() -> dict[str, DeviceType]:
    """Returns the types of device by name, and registers their kinds of target."""
    found = {device.name: device for device in discover(__name__, "TYPE")}
    TARGET_KINDS.extend(
        name for device in found.values() for name in device.targets if name not in TARGET_KINDS
    )
    return found


def device_type(name: str) -> DeviceType:
    """Returns the type of device that --device names. Raises `FarmError` for an unknown name."""
    if name not in (known := device_types()):
        raise FarmError(
            f"--device must be one of auto, {', '.join(known)}, not {name!r}{suggestion(name, known)}"
        )
    return known[name]


def accelerators() -> list[DeviceType]:
    """Returns every type of device except the CPU."""
    return [device for device in device_types().values() if device.is_accelerator]


def uncounted_accelerators() -> str | None:
    """Returns what to fix if this machine has an accelerator that Ray did not count, or None."""
    return next(filter(None, (device.uncounted() for device in accelerators())), None)


def device_here(name: str) -> tuple[Target, str]:
    """Returns the target and name of the device of a process that is not a slot, such as the user's own.

    `name` is a value of --device.
    """
    for candidate in [*accelerators(), device_type("cpu")] if name == "auto" else [device_type(name)]:
        if found := candidate.here():
            return found
    raise FarmError(f"torch sees no {device_type(name).resource} here")
