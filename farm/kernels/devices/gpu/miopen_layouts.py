"""Sets the variables that make PyTorch on ROCm pass channels-last tensors to MIOpen without converting them."""

import contextlib
import os
from collections.abc import Iterator

CONVOLUTION_SWITCH = "PYTORCH_MIOPEN_SUGGEST_NHWC"
SWITCHES = (CONVOLUTION_SWITCH, "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM")

_users_values: dict[str, str | None] = {}


def allow_channels_last() -> None:
    """Sets the switches, so that MIOpen solves the problem that a case states and not its NCHW copy."""
    for name in SWITCHES:
        _users_values.setdefault(name, os.environ.get(name))
        os.environ[name] = "1"


@contextlib.contextmanager
def users_layout_switches() -> Iterator[None]:
    """Undoes `allow_channels_last` for a while, so that a model runs as it does in the user's program."""
    for name, value in _users_values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    try:
        yield
    finally:
        os.environ.update(dict.fromkeys(_users_values, "1"))
