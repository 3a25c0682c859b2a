"""Defines one implementation of an op, and chooses the config that it runs on a case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from registry.errors import RegistryError, Unsupported
from registry.signature import Signature
from registry.target import Target
from registry.where import Where, spelled_values

REFERENCE = "reference"
"""A problem's own function is the implementation with this name."""
Config = Mapping[str, Any]
Space = Mapping[str, Sequence[Any]]
Narrowing = Callable[[Any, Target], Space | None]


@dataclass(frozen=True)
class Implementation:
    """An Implementation is one registered way to compute an op on a target: a builder and its knobs."""

    op: str
    name: str
    target: str
    level: int
    space: Space
    builder: Callable[..., Any]
    narrow: Narrowing | None = None
    drop_in: bool = False
    wider: Space = field(default_factory=dict)
    """These are further values for the options of its Triton kernels."""
    where: Where | None = None

    @property
    def default_config(self) -> dict[str, Any]:
        """Returns the first value of each knob. `config_for` gives the config that runs on a case."""
        return {knob: values[0] for knob, values in self.space.items()}

    @property
    def is_built_in(self) -> bool:
        """Says whether one of the registry's own ops has registered this implementation."""
        return is_built_in_builder(self.builder)

    @property
    def is_users_own(self) -> bool:
        """Says whether the user added this implementation as a kernel. A problem's reference does not count."""
        return not self.is_built_in and self.name != REFERENCE

    def serves(self, target: Target) -> bool:
        """Says whether the implementation was registered for this target, for its kind, or for any target."""
        return self.target in ("any", target.kind, str(target))

    def space_for(self, signature: Signature, target: Target) -> Space | None:
        """Returns the part of the space that is worth searching for a case, or None if no part is."""
        kept = self.narrow(signature, target) if self.narrow else {}
        if kept is None:
            return None
        return {
            knob: tuple(value for value in values if value in kept.get(knob, values))
            for knob, values in self.space.items()
        }

    def allows(self, signature: Signature, config: Config) -> bool:
        """Says whether `where` allows the config on the case, with some values for the knobs that it leaves out.

        The knobs of backends and of Triton kernels are ignored.
        """
        return self._first_allowed(signature, self.space, config) is not None

    def config_for(
        self, signature: Signature, target: Target, config: Config | None = None
    ) -> dict[str, Any]:
        """Returns the whole config that runs on the case: the first allowed one that has the given values.

        Raises `Unsupported` if there is none.
        """
        given = config or {}
        if unknown := given.keys() - self.space.keys():
            raise Unsupported(f"it has no knob {min(unknown)}")
        if (space := self.space_for(signature, target) if self.narrow else self.space) is None:
            raise Unsupported("it does not take this case")
        if (chosen := self._first_allowed(signature, space, given)) is None:
            raise Unsupported(self.why_forbidden(signature, given))
        whole = {**self.default_config, **chosen, **given}
        for knob, value in whole.items() if self.narrow else ():
            if value not in space[knob]:
                raise Unsupported(f"it offers no {knob}={value} for this case")
        return whole

    def _first_allowed(self, signature: Signature, space: Space, given: Config) -> dict[str, Any] | None:
        """Returns values for the knobs that `where` takes, or None if it allows none."""
        if not self.where:
            return {}
        left = {knob: (given[knob],) if knob in given else space[knob] for knob in self.where.knobs}
        if (point := self.where.subspace(signature, left).first) is None:
            return None
        return {knob: left[knob][index] for knob, index in zip(left, point, strict=True)}

    def why_forbidden(self, signature: Signature, given: Config) -> str:
        """Returns the reason for a config that `allows` refuses."""
        assert self.where
        knobs = {knob: given[knob] for knob in self.where.knobs if knob in given}
        flags = self.where.flag_arguments(signature)
        refusal = f"forbids {spelled_values(knobs)}" if knobs else "allows no config"
        return f"its where= {refusal} for {spelled_values(flags) if flags else 'any case'}"

    def build(self, signature: Signature, target: Target, config: Config | None = None) -> Callable[..., Any]:
        """Returns the function from input tensors to outputs.

        Raises `Unsupported` if `where` forbids the config, or the builder declines.
        """
        config = self.config_for(signature, target, config)
        function = self.builder(signature, target, **config)
        if not callable(function):
            raise RegistryError(
                f"implementation {self.name} of {self.op} for target {self.target} returned "
                f"{type(function).__name__}; a builder returns a function of the input tensors"
            )
        return function


def is_built_in_builder(builder: Callable[..., Any]) -> bool:
    """Says whether one of the registry's own ops defines the builder."""
    return getattr(builder, "__module__", "").startswith("registry.ops.")
