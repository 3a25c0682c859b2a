"""The candidates of a case: every backend, with every implementation, at every config."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.kernels.backends import backend_named
from farm.kernels.triton.knobs import triton_knobs, widen_configs
from registry import Signature, Target
from registry.implementations import EMULATED, Implementation, implementations_for
from registry.ops.conv.drop_in import SEARCH
from registry.signature import CONVOLUTION

CONVOLUTION_SEARCH = ("kernel", SEARCH)
"""The knob and the value with which a convolution's drop-in runs the search of cuDNN or MIOpen."""

Point = tuple[int, ...]
"""For each knob of a family, the index of its value."""


@dataclass(frozen=True, eq=False)
class Family:
    """One implementation under one backend."""

    backend: str
    implementation: str
    knobs: Mapping[str, tuple[Any, ...]]
    """The values to search, the default first."""
    implied: Mapping[str, Any]
    """The defaults of the backend's knobs, which a config leaves out."""

    @property
    def size(self) -> int:
        return math.prod(map(len, self.knobs.values()))

    @property
    def autotuned_configs(self) -> int:
        return sum(map(len, triton_knobs(self.knobs).values()))

    @property
    def origin(self) -> Point:
        return (0,) * len(self.knobs)

    def points(self) -> Iterator[Point]:
        return itertools.product(*(range(len(values)) for values in self.knobs.values()))

    def point_numbered(self, number: int) -> Point:
        point = []
        for values in self.knobs.values():
            number, index = divmod(number, len(values))
            point.append(index)
        return tuple(point)

    def candidate(self, point: Point) -> Candidate:
        values = {
            name: values[index] for (name, values), index in zip(self.knobs.items(), point, strict=True)
        }
        stated = {name: value for name, value in values.items() if self.implied.get(name, ...) != value}
        return Candidate.of(self.backend, self.implementation, stated)

    def point(self, candidate: Candidate) -> Point | None:
        """None if the candidate is not of this family."""
        if (candidate.backend, candidate.implementation) != (self.backend, self.implementation):
            return None
        config = {**self.implied, **candidate.config}
        if any(config.get(name, ...) not in values for name, values in self.knobs.items()):
            return None
        return tuple(values.index(config[name]) for name, values in self.knobs.items())

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ in one knob."""
        for axis, values in enumerate(self.knobs.values()):
            for index in range(len(values)):
                if index != point[axis]:
                    yield (*point[:axis], index, *point[axis + 1 :])


def is_ordered(values: tuple[Any, ...]) -> bool:
    """Whether a knob is a number, whose near values tend to behave alike."""
    return len(values) > 2 and all(type(value) in (int, float) for value in values)


def names_methods(values: tuple[Any, ...]) -> bool:
    """Whether a knob chooses among methods. One with sizes such as `6x64` does not, even if its default is a word."""
    are_shapes = len(values) > 2 and all(re.fullmatch(r"\d+(x\d+)*", str(value)) for value in values[1:])
    return not (are_shapes or is_ordered(values))


def families(
    signature: Signature,
    target: Target,
    settings: Settings,
    pinned: Mapping[str, Any],
    autotuners: Mapping[str, Mapping[str, Sequence[str]]] | None = None,
    *,
    is_for_model: bool = False,
) -> list[Family]:
    """--implementation narrows them, and a `pinned` knob keeps one value wherever it occurs.

    `autotuners` has the Triton kernels that each implementation was seen to launch, with their configs.
    With `is_for_model`, the vendors' searches of convolutions are left out. Their winners cannot take turns with
    the default in a model's process, as the library keeps the first algorithm that a process chooses.
    """
    by_name: dict[str, Implementation] = {}
    for implementation in implementations_for(signature, target):
        # An emulation may be the default, where the device has no kernel. It is never a winner.
        if implementation.name != EMULATED and settings.implementation in (None, "all", implementation.name):
            by_name.setdefault(implementation.name, implementation)
    found = []
    for backend in settings.backend:
        own = backend_named(backend).knobs(signature, target)
        implied = {name: values[0] for name, values in own.items()}
        for name, implementation in by_name.items():
            space = implementation.space_for(signature, target)
            if space is None or (implementation.drop_in and backend != "eager"):
                continue
            if is_for_model and implementation.drop_in and signature.motif == CONVOLUTION:
                space = {
                    knob: [value for value in values if (knob, value) != CONVOLUTION_SEARCH]
                    for knob, values in space.items()
                }
            kernels = (autotuners or {}).get(name, {}) if backend == "eager" else {}
            steering = {
                knob: (pinned[knob],) if knob in pinned else widen_configs(configs, implementation.wider)
                for knob, configs in kernels.items()
            }
            knobs = {
                knob: tuple(dict.fromkeys(each for each in values if pinned.get(knob, each) == each))
                for knob, values in {**space, **own, **steering}.items()
            }
            if all(knobs.values()):
                found.append(Family(backend, name, knobs, implied))
    return found


def default_backend(settings: Settings) -> str:
    """An untuned program runs eager, so eager is the default if it is listed."""
    return "eager" if "eager" in settings.backend else settings.backend[0]
