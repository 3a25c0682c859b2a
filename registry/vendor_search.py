"""What a builder returns where a vendor's library does the searching."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TUNABLEOP, CUDNN, MIOPEN = "tunableop", "cudnn", "miopen"


@dataclass(frozen=True)
class VendorSearch:
    """A VendorSearch holds two forms of a call: one makes a library search for a kernel, and one reuses it."""

    library: str
    searching: Callable[..., Any]
    """Its first call searches, and the library keeps what it found."""
    replaying: Callable[..., Any]
    """Runs what the library has been given from an earlier search."""
    problem: tuple[str, str] | None = None
    """TunableOp's name for the call."""

    def __call__(self, *inputs: Any) -> Any:
        return self.searching(*inputs)
