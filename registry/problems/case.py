"""One case of a problem."""

from dataclasses import dataclass, field
from typing import Any

from registry.problems.analysis import Analysis
from registry.problems.keywords import BACKWARD, spelled
from registry.signature import Signature, key_of
from registry.tensors import TensorSpec

BOTH_PASSES = "fwd+bwd"


@dataclass(frozen=True, slots=True, kw_only=True)
class ProblemCase(Signature):
    """A ProblemCase is the signature of one case of a problem. Every flag can also be read as an attribute."""

    arguments: tuple[tuple[str, Any], ...]
    """The flags that are not at their default, sorted by name, so that a new flag changes no built-in's keys."""
    code: str
    """A digest of the reference and the inputs function. Empty for a built-in."""
    values: dict[str, Any] = field(compare=False, repr=False)
    analysis: Analysis = field(compare=False, repr=False)

    def __getattr__(self, name: str) -> Any:
        if name == "values" or name not in self.values:
            raise AttributeError(f"the case has no flag or field {name}")
        return self.values[name]

    def command(self) -> str:
        stated = dict(self.arguments)
        flags = [
            spelled(name, value)
            for name, value in self.values.items()
            if name in stated or value not in (None, "", (), False)
        ]
        if self.direction == BOTH_PASSES:
            flags.append(f"--{BACKWARD}")
        return " ".join([self.op, *flags])

    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.analysis.inputs

    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.analysis.outputs

    def flops(self) -> int:
        return self.analysis.flops

    def bytes(self) -> int:
        return Signature.bytes(self) if self.analysis.bytes is None else self.analysis.bytes

    @property
    def is_counted(self) -> bool:
        return self.analysis.bytes is not None

    @property
    def multiplies(self) -> bool:
        return self.analysis.multiplies

    @property
    def convolves(self) -> bool:
        return self.analysis.convolves

    @property
    def key(self) -> str:
        return key_of(self.op, {"arguments": self.arguments, "code": self.code, "direction": self.direction})
