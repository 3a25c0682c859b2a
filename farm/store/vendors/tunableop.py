"""The results file of PyTorch's TunableOp."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.core.errors import FarmError

FILE_NAME = "tunableop_results.csv"
DEFAULT = "Default"
_VALIDATOR = "Validator"

Problem = tuple[str, str]
"""The op and its parameters."""


@dataclass
class Results:
    """Results hold the content of one TunableOp results file."""

    validators: dict[str, str] = field(default_factory=dict)
    """These name the build of torch and its libraries. The solutions' names are valid only for that build."""
    lines: dict[Problem, tuple[str, ...]] = field(default_factory=dict)
    """Each value has the solution's name, and then its time in milliseconds if the file gives one."""

    def text(self) -> str:
        """Formats the results as TunableOp writes them."""
        rows: list[tuple[str, ...]] = [(_VALIDATOR, *validator) for validator in self.validators.items()]
        rows += [(*problem, *rest) for problem, rest in sorted(self.lines.items())]
        return "".join(",".join(row) + "\n" for row in rows)

    def milliseconds(self, problem: Problem) -> float:
        """Returns the time of a problem's solution, or infinity if the file gives none."""
        return float(self.lines[problem][1]) if self.lines[problem][1:] else math.inf


def is_results(text: str) -> bool:
    """Says whether a text begins like a TunableOp results file."""
    return text.lstrip().startswith((f"{_VALIDATOR},", "Gemm", "ScaledGemm"))


def parse(text: str, source: str) -> Results:
    """Parses a results file as PyTorch does.

    It splits at commas, with no quoting, and the first line for a problem wins.
    """
    results = Results()
    for number, line in enumerate(text.splitlines(), 1):
        first, *rest = (cell.strip() for cell in line.rstrip(", \t").split(","))
        if first == _VALIDATOR and len(rest) == 2:
            if results.validators.setdefault(rest[0], rest[1]) != rest[1]:
                raise FarmError(f"{source}:{number}: {rest[0]} differs from an earlier line's")
        elif "TunableOp_" in first and len(rest) >= 2 and all(map(_is_number, rest[2:3])):
            results.lines.setdefault((first, rest[0]), tuple(rest[1:3]))
        elif first or rest:
            raise FarmError(f"{source}:{number}: expected OP,PARAMETERS,SOLUTION[,TIME] or a Validator line")
    if not results.validators:
        raise FarmError(f"{source} has no Validator line, so nothing says which build its solutions are for")
    return results


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def build_difference(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    """Describes how two sets of validators differ. The text is empty if PyTorch would load both."""
    return "; ".join(
        f"{name} is {first.get(name, 'absent')} against {second.get(name, 'absent')}"
        for name in {**first, **second}
        if first.get(name) != second.get(name)
    )
