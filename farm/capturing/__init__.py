"""Turns what a PyTorch program does into a counted list of commands."""

from farm.capturing.model import capture
from farm.capturing.result import Capture
from farm.capturing.trace import capture_trace

__all__ = ["Capture", "capture", "capture_trace"]
