"""Lists the candidates of a case: every backend, with every implementation, at every allowed config."""

import itertools
import json
import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from farm.core.candidate import Candidate
from farm.core.settings import Settings
from farm.kernels.backends import backend_named
from farm.kernels.serving import ServingImplementation
from farm.kernels.wheres import reported_as_user_error
from farm.tuning.kernel_axes import KernelAxes, kernel_axes
from registry import Signature, Target
from registry.implementation_record import Implementation
from registry.implementations import EMULATED, implementations_for
from registry.ops.conv.drop_in import SEARCH
from registry.signature import CONVOLUTION
from registry.subspace import Point as Point
from registry.subspace import Subspace

CONVOLUTION_SEARCH = ("kernel", SEARCH)
"""With this knob and value, a convolution's drop-in runs the search of cuDNN or MIOpen."""


@dataclass(frozen=True, eq=False)
class Family:
    """A Family holds the allowed configs of one implementation under one backend."""

    backend: str
    implementation: str
    knobs: Mapping[str, tuple[Any, ...]]
    """These are the values to search on each axis. Each option of an autotuned Triton kernel has an axis."""
    implied: Mapping[str, Any]
    """These are the defaults of the backend's knobs, which a config leaves out."""
    where: Subspace | None = None
    """These are the allowed combinations of the knobs that the implementation's `where` takes."""
    kernels: tuple[KernelAxes, ...] = ()
    is_users: bool = False
    """The user registered the implementation, so its best config is wanted even if another is faster."""

    @cached_property
    def _parts(self) -> list[tuple[list[int], Subspace | KernelAxes]]:
        """Returns groups of axes that are independent of each other, each with its allowed combinations."""
        tied: list[Subspace | KernelAxes] = [*([self.where] if self.where else []), *self.kernels]
        taken = {name for part in tied for name in part.knobs}
        free = [_free_axis(name, len(values)) for name, values in self.knobs.items() if name not in taken]
        axes = {name: axis for axis, name in enumerate(self.knobs)}
        return [([axes[name] for name in part.knobs], part) for part in (*tied, *free)]

    @cached_property
    def _tied_parts(self) -> list[tuple[list[int], Subspace | KernelAxes]]:
        return self._parts[: bool(self.where) + len(self.kernels)]

    def _joined(self, pieces: Iterable[Point | None]) -> Point:
        """Returns the point that is made of one piece for each part."""
        point = [0] * len(self.knobs)
        for (axes, _), piece in zip(self._parts, pieces, strict=True):
            assert piece is not None, "a family has at least one allowed config"
            for axis, index in zip(axes, piece, strict=True):
                point[axis] = index
        return tuple(point)

    @cached_property
    def size(self) -> int:
        """Returns the number of allowed configs. For a huge space with a `where`, it is an estimate."""
        return math.prod(part.size for _, part in self._parts)

    @cached_property
    def origin(self) -> Point:
        """Returns the point of the default config, which is the first that is allowed."""
        return self._joined(part.first for _, part in self._parts)

    def allows(self, point: Point) -> bool:
        """Says whether the point is a config that may run."""
        return all(part.allows(tuple(point[axis] for axis in axes)) for axes, part in self._tied_parts)

    def points(self) -> Iterator[Point]:
        """Yields every allowed point."""
        if not self._parts:
            return iter([()])
        first, *rest = (part for _, part in self._parts)
        others = [list(part.points()) for part in rest]
        return (
            self._joined((piece, *more)) for piece in first.points() for more in itertools.product(*others)
        )

    def sample(self, generator: random.Random, count: int) -> list[Point]:
        """Returns `count` distinct allowed points at random, or all of them if there are no more."""
        if self.size <= 2 * count:
            points = list(self.points())
            return generator.sample(points, min(count, len(points)))
        found: dict[Point, None] = {}
        while len(found) < count:
            found[self._joined(part.draw(generator) for _, part in self._parts)] = None
        return list(found)

    def candidate(self, point: Point) -> Candidate:
        """Returns the candidate at an allowed point."""
        indices = dict(zip(self.knobs, point, strict=True))
        texts = {
            kernel.knob: kernel.texts[tuple(indices.pop(name) for name in kernel.knobs)]
            for kernel in self.kernels
        }
        values = {name: self.knobs[name][index] for name, index in indices.items()}
        stated = {name: value for name, value in values.items() if self.implied.get(name, ...) != value}
        return Candidate.of(self.backend, self.implementation, stated | texts)

    def point(self, candidate: Candidate) -> Point | None:
        """Returns the candidate's point, or None if the candidate is not an allowed config of this family."""
        if (candidate.backend, candidate.implementation) != (self.backend, self.implementation):
            return None
        return self._point_of(candidate.config_text)

    @cached_property
    def _point_of(self) -> Callable[[str], Point | None]:
        # After every race, a search asks again for the points of all that it has tried.
        return lru_cache(maxsize=4096)(self._find_point)

    def _find_point(self, config_text: str) -> Point | None:
        config, indices = {**self.implied, **json.loads(config_text)}, dict[str, int]()
        for kernel in self.kernels:
            if (piece := kernel.point_of.get(config.get(kernel.knob, ""))) is None:
                return None
            indices.update(zip(kernel.knobs, piece, strict=True))
        for name, values in self.knobs.items():
            if name not in indices:
                if config.get(name, ...) not in values:
                    return None
                indices[name] = values.index(config[name])
        point = tuple(indices[name] for name in self.knobs)
        return point if self.allows(point) else None

    def neighbours(self, point: Point) -> Iterator[Point]:
        """Yields the allowed points that differ from this one on exactly one axis."""
        for axis, values in enumerate(self.knobs.values()):
            for index in range(len(values)):
                if index != point[axis] and self.allows(other := (*point[:axis], index, *point[axis + 1 :])):
                    yield other


@lru_cache(maxsize=1024)
def _free_axis(name: str, count: int) -> Subspace:
    return Subspace({name: range(count)}, lambda _: True)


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
    for implementation in implementations_for(signature, target, named=settings.implementation):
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
            wider = tuple((knob, tuple(values)) for knob, values in implementation.wider.items())
            axes = tuple(
                kernel_axes(knob, (pinned[knob],), ())
                if knob in pinned
                else kernel_axes(knob, tuple(texts), wider)
                for knob, texts in kernels.items()
            )
            knobs = {
                knob: tuple(dict.fromkeys(value for value in values if pinned.get(knob, value) == value))
                for knob, values in {**space, **backend_knobs}.items()
            }
            if isinstance(implementation, ServingImplementation):  # It builds any value.
                knobs |= {knob: (value,) for knob, value in pinned.items() if knob in space}
            if not all(knobs.values()) or not all(kernel.size for kernel in axes):
                continue
            with reported_as_user_error():
                where = implementation.where.subspace(signature, knobs) if implementation.where else None
                has_configs = where is None or where.size > 0
            if has_configs:
                knobs |= {option: values for kernel in axes for option, values in kernel.knobs.items()}
                is_users = not implementation.is_built_in
                found.append(_shared(Family(backend, name, knobs, implied, where, axes, is_users)))
    return found


def _shared(family: Family) -> Family:
    """Returns an equal family that was made before, if there is one, because that has worked out its points."""
    # The text tells 1 from 1.0 and True.
    text = repr((family.backend, family.implementation, family.knobs, family.implied, family.is_users))
    if not (kept := _kept(text, family.where, family.kernels)):
        kept.append(family)
    return kept[0]


@lru_cache(maxsize=256)
def _kept(*_: object) -> list[Family]:
    return []


def default_backend(settings: Settings) -> str:
    """Returns the default's backend. That is eager if it is listed, because an untuned program runs eager."""
    return "eager" if "eager" in settings.backend else settings.backend[0]
