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
    """Each flag is an attribute too."""

    arguments: tuple[tuple[str, Any], ...]
    """Those that are not at their default, by name, so that a built-in can gain a flag and keep its keys."""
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
        shown = (
            each for each in self.values.items() if each[0] in stated or each[1] not in (None, "", (), False)
        )
        words = [self.op, *(spelled(*each) for each in shown)]
        return " ".join(words + [f"--{BACKWARD}"] * (self.direction == BOTH_PASSES))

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
