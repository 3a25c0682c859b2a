"""The types of device: each module here exposes one as `TYPE`, and imports torch only when it opens a device."""

import functools

from farm.core.discovery import discover
from farm.core.errors import FarmError
from farm.kernels.devices._type import DeviceType
from registry import Target
from registry.errors import suggestion
from registry.target import TARGET_KINDS


@functools.cache
def device_types() -> dict[str, DeviceType]:
    found = {each.name: each for each in discover(__name__, "TYPE")}
    TARGET_KINDS.extend(name for each in found.values() for name in each.targets if name not in TARGET_KINDS)
    return found


def device_type(name: str) -> DeviceType:
    if name not in (known := device_types()):
        raise FarmError(
            f"--device must be one of auto, {', '.join(known)}, not {name!r}{suggestion(name, known)}"
        )
    return known[name]


def accelerators() -> list[DeviceType]:
    return [each for each in device_types().values() if each.is_accelerator]


def uncounted_accelerators() -> str | None:
    return next(filter(None, (each.uncounted() for each in accelerators())), None)


def device_here(name: str) -> tuple[Target, str]:
    """For a process that is no slot, such as the user's own. `name` is as --device takes it."""
    for each in [*accelerators(), device_type("cpu")] if name == "auto" else [device_type(name)]:
        if found := each.here():
            return found
    raise FarmError(f"torch sees no {device_type(name).resource} here")
