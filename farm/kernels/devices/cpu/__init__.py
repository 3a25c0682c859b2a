"""Declares the device type `cpu`, which is a few pinned CPU cores."""

from typing import Any

from farm.kernels.devices._type import DeviceType


def _module() -> Any:
    from farm.kernels.devices.cpu import device

    return device


TYPE = DeviceType(
    name="cpu",
    targets=("cpu",),
    resource="CPU",
    open=lambda settings, share: _module().Cpu(settings, share.host_bytes),
    here=lambda: (_module().host_target(), _module().host_name()),
)
