"""Compares how a kernel nests and names its results with how the reference does."""

from dataclasses import dataclass
from typing import Any

from registry.problems.arguments import fields_of, flattened

_TENSOR, _NONE, _SEQUENCE, _DICT, _DATACLASS = "a tensor", "None", "a tuple", "a dict", "a dataclass"


class WrongStructure(Exception):
    """A kernel's result is not nested or named as the reference's is."""


@dataclass(frozen=True)
class Structure:
    """A Structure describes a result without its tensors."""

    kind: str
    names: tuple[Any, ...] = ()
    """The sorted keys of a dict or fields of a dataclass, or the fields of a namedtuple in their order."""
    members: tuple["Structure", ...] = ()

    def flattened(self, result: Any) -> list[Any]:
        """Returns the result's tensors in order. Raises `WrongStructure` if it has another structure.

        A list or a plain tuple may stand for a namedtuple, and a tuple of one tensor for that tensor.
        """
        if self.kind in (_TENSOR, _NONE) and not isinstance(result, dict):
            return flattened(result)  # The check of the outputs counts them.
        return self._tensors(result, "output")

    def _tensors(self, value: Any, path: str) -> list[Any]:
        kind, names, members = _parts(value)
        if kind == _TENSOR and self.kind == _SEQUENCE and len(self.members) == 1:
            kind, members = _SEQUENCE, [value]
        if kind != self.kind:
            raise WrongStructure(f"{path} is {kind}, expected {self.kind}")
        if names != self.names and (kind != _SEQUENCE or (names and self.names)):
            raise WrongStructure(f"{path} has the names {list(names)}, expected {list(self.names)}")
        if len(members) != len(self.members):
            raise WrongStructure(f"{path} has {len(members)} items, expected {len(self.members)}")
        tensors = [value] if kind == _TENSOR else []
        for at, structure in enumerate(self.members):
            tensors += structure._tensors(members[at], f"{path}.{names[at]}" if names else f"{path}[{at}]")
        return tensors


def structure_of(result: Any) -> Structure:
    """Returns the structure of a reference's result."""
    kind, names, members = _parts(result)
    return Structure(kind, names, tuple(map(structure_of, members)))


def is_plain_sequence(result: Any) -> bool:
    """Says whether the result is a tuple or a list whose items have no names."""
    return isinstance(result, tuple | list) and not hasattr(result, "_fields")


def _parts(value: Any) -> tuple[str, tuple[Any, ...], list[Any]]:
    if isinstance(value, (tuple, list)):
        return _SEQUENCE, tuple(getattr(value, "_fields", ())), list(value)
    if members := value if isinstance(value, dict) else fields_of(value):
        names = tuple(sorted(members))
        return _DICT if isinstance(value, dict) else _DATACLASS, names, [members[name] for name in names]
    return _NONE if value is None or isinstance(value, dict) else _TENSOR, (), []
