"""The toy backend's plugin, and the cases on which it misbehaves."""

from pathlib import Path

from farm.kernels.backends import temporary_backends

with temporary_backends():
    from tests.plugins import compiler as kinds

PLUGIN = Path(kinds.__file__)
ONE_SLOT = ("--device", "cpu", "--workers", "1")
TOY = ("--plugin", PLUGIN, "--backend", "toy", *ONE_SLOT)
