"""A kind of device."""

from dataclasses import dataclass

TARGET_KINDS = ["cpu", "cuda", "rocm"]
"""The known kinds of device. Every device type in farm adds its own kind."""


@dataclass(frozen=True)
class Target:
    """A Target names a kind of device and its architecture, such as `cuda:sm_90`."""

    kind: str
    """One of `TARGET_KINDS`."""
    arch: str
    """The architecture, such as `x86_64-avx512`, `sm_90` or `gfx942`."""

    @classmethod
    def parse(cls, text: str) -> "Target":
        return cls(*text.split(":", 1))

    @property
    def torch_device(self) -> str:
        """PyTorch's device type for this target. PyTorch calls AMD's GPUs `cuda` too."""
        return "cuda" if self.kind == "rocm" else self.kind

    def __str__(self) -> str:
        return f"{self.kind}:{self.arch}"
