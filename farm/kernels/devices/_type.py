"""Defines what the engine knows about a type of device before it opens one. It does not import torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from farm.core.settings import Settings
from registry import Target

if TYPE_CHECKING:
    from farm.kernels.device import Device


@dataclass(frozen=True, kw_only=True)
class Share:
    """This record says what one process may use of its slot."""

    host_bytes: int = 0
    device_bytes: int | None = None
    """The process keeps within this much of an accelerator's memory. None allows whatever is free."""
    uses_device: bool = True
    """If this is false, the process only describes the accelerator, and leaves it to other processes."""
    folder: Path | None = None
    """All processes of the slot share this folder."""


@dataclass(frozen=True, kw_only=True)
class DeviceType:
    """A DeviceType says how to find, reserve and open one type of device."""

    name: str
    """This is the value of --device."""
    targets: tuple[str, ...]
    """These are the kinds of its targets, such as `cuda`."""
    resource: str
    """This is the name of its resource in Ray."""
    open: Callable[[Settings, Share], "Device"]
    """A slot's child process calls this to open its device."""
    here: Callable[[], tuple[Target, str] | None]
    """This returns the target and name of the device that this process would use, or None."""
    hiding: Mapping[str, str] = field(default_factory=dict)
    """These variables hide such devices from the slots of other types."""
    variables: Callable[[Path, Mapping[str, str]], Mapping[str, str]] = lambda folder, stated: {}
    """This returns the variables for a slot or a side, given a private folder and the user's own variables."""
    recorded: tuple[str, ...] = ()
    """The user's variables that begin with these go into the record of the environment."""
    uncounted: Callable[[], str | None] = lambda: None
    """This is called if Ray counts no such device. It returns what to fix if the machine does have one."""

    @property
    def is_accelerator(self) -> bool:
        """Says whether this is any type of device other than the CPU."""
        return self.resource != "CPU"
