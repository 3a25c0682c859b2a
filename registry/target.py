"""A kind of device."""

from dataclasses import dataclass

TARGET_KINDS = ["cpu", "cuda", "rocm"]
"""Each of farm's types of device adds its own."""


@dataclass(frozen=True)
class Target:
    kind: str
    """One of `TARGET_KINDS`."""
    arch: str
    """Such as `x86_64-avx512`, `sm_90` or `gfx942`."""

    @classmethod
    def parse(cls, text: str) -> "Target":
        return cls(*text.split(":", 1))

    @property
    def torch_device(self) -> str:
        """PyTorch calls AMD's GPUs `cuda` too."""
        return "cuda" if self.kind == "rocm" else self.kind

    def __str__(self) -> str:
        return f"{self.kind}:{self.arch}"
