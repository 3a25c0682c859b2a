"""Lists the candidates of a case: every backend, with every implementation, at every config."""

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
"""With this knob and value, a convolution's drop-in runs the search of cuDNN or MIOpen."""

Point = tuple[int, ...]
"""A Point is one config of a family. For each knob, it holds the index of the knob's value."""


@dataclass(frozen=True, eq=False)
class Family:
    """A Family holds all the configs of one implementation under one backend."""

    backend: str
    implementation: str
    knobs: Mapping[str, tuple[Any, ...]]
    """These are the values to search for each knob, the default first."""
    implied: Mapping[str, Any]
    """These are the defaults of the backend's knobs, which a config leaves out."""

    @property
    def size(self) -> int:
        """Returns the number of configs."""
        return math.prod(map(len, self.knobs.values()))

    @property
    def autotuned_configs(self) -> int:
        """Returns the number of configs in the knobs that stand for autotuned Triton kernels."""
        return sum(map(len, triton_knobs(self.knobs).values()))

    @property
    def origin(self) -> Point:
        """Returns the point at which every knob has its default."""
        return (0,) * len(self.knobs)

    def points(self) -> Iterator[Point]:
        """Yields every point of the family."""
        return itertools.product(*(range(len(values)) for values in self.knobs.values()))

    def point_numbered(self, number: int) -> Point:
        """Returns the point that has this number, which runs from 0 to `size - 1`."""
        point = []
        for values in self.knobs.values():
            number, index = divmod(number, len(values))
            point.append(index)
        return tuple(point)

    def candidate(self, point: Point) -> Candidate:
        """Returns the candidate at a point."""
        values = {
            name: values[index] for (name, values), index in zip(self.knobs.items(), point, strict=True)
        }
        stated = {name: value for name, value in values.items() if self.implied.get(name, ...) != value}
        return Candidate.of(self.backend, self.implementation, stated)

    def point(self, candidate: Candidate) -> Point | None:
        """Returns the candidate's point, or None if the candidate is not in this family."""
        if (candidate.backend, candidate.implementation) != (self.backend, self.implementation):
            return None
        config = {**self.implied, **candidate.config}
        if any(config.get(name, ...) not in values for name, values in self.knobs.items()):
            return None
        return tuple(values.index(config[name]) for name, values in self.knobs.items())

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Yields the points that differ from this one in exactly one knob."""
        for axis, values in enumerate(self.knobs.values()):
            for index in range(len(values)):
                if index != point[axis]:
                    yield (*point[:axis], index, *point[axis + 1 :])


def is_ordered(values: tuple[Any, ...]) -> bool:
    """Returns whether a knob's values are numbers, so that near values tend to behave alike."""
    return len(values) > 2 and all(type(value) in (int, float) for value in values)


def names_methods(values: tuple[Any, ...]) -> bool:
    """Returns whether a knob chooses among methods.

    A knob with sizes such as `6x64` does not, even if its default is a word.
    """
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
    """Returns the families to search for a case.

    --implementation narrows them, and a `pinned` knob keeps one value wherever it occurs. `autotuners` holds the
    Triton kernels that each implementation was seen to launch, with their configs.

    With `is_for_model`, the vendors' searches of convolutions are left out. Their winners cannot take turns with
    the default in a model's process, because the library keeps the first algorithm that a process chooses.
    """
    by_name: dict[str, Implementation] = {}
    for implementation in implementations_for(signature, target):
        # An emulation may be the default, where the device has no kernel. It is never a winner.
        if implementation.name != EMULATED and settings.implementation in (None, "all", implementation.name):
            by_name.setdefault(implementation.name, implementation)
    found = []
    for backend in settings.backend:
        backend_knobs = backend_named(backend).knobs(signature, target)
        implied = {name: values[0] for name, values in backend_knobs.items()}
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
            kernel_knobs = {
                knob: (pinned[knob],) if knob in pinned else widen_configs(configs, implementation.wider)
                for knob, configs in kernels.items()
            }
            knobs = {
                knob: tuple(dict.fromkeys(value for value in values if pinned.get(knob, value) == value))
                for knob, values in {**space, **backend_knobs, **kernel_knobs}.items()
            }
            if all(knobs.values()):
                found.append(Family(backend, name, knobs, implied))
    return found


def default_backend(settings: Settings) -> str:
    """Returns the default's backend. That is eager if it is listed, because an untuned program runs eager."""
    return "eager" if "eager" in settings.backend else settings.backend[0]
