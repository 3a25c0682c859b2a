"""An op that `torch.library` defines, written as torch.profiler records it."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from registry import torch_internals
from registry.catalog import CUSTOM_OPS
from registry.dtypes import SCALAR_TYPES
from registry.errors import ParseError
from registry.flags import Flag
from registry.implementations import BUILT_IN_LEVEL, custom_references, implementation
from registry.op import Command
from registry.ops.aten.notation import LISTS, Operand, Unrecorded, literal, read_lists, write_lists
from registry.problems.analysis import Analysis
from registry.problems.case import ProblemCase
from registry.problems.problem import Problem, Values
from registry.target import Target
from registry.tensors import TensorSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class CustomCase(ProblemCase):
    """A CustomCase is one call of a custom op. Its command uses the profiler's four lists."""

    def command(self) -> str:
        return f"{self.op} {write_lists(_arguments(self.values))}"

    @property
    def is_own_reference(self) -> bool:
        return not self.code

    @property
    def unchecked(self) -> str | None:
        if not self.is_own_reference:
            return None
        return (
            "only the rounding is checked: the op is its own reference, until a problem is made its reference"
        )


def _arguments(values: Values) -> list[Any]:
    return read_lists(*(literal(text, what) for text, what in zip(values["lists"], LISTS, strict=True)))


def _function(name: str) -> Callable[..., Any]:
    import torch

    namespace, _, own = name.partition("::")
    return getattr(getattr(torch.ops, namespace), own)


def _make_argument(value: Any) -> Any:
    """Returns the value with random tensors for its operands.

    Integers are 0 or 1, which is valid for most indices.
    """
    import torch

    if type(value) is tuple:
        return list(map(_make_argument, value))
    if not isinstance(value, Operand):
        return value
    extent = TensorSpec("", value.shape, value.dtype, value.strides).extent
    flat = 2 * torch.rand(extent) - 1 if value.floating else torch.randint(2, (extent,))
    return flat.to(getattr(torch, value.dtype)).as_strided(value.shape, value.strides)


class _CustomOps(Problem):
    """This one problem serves every custom op. Its two flags hold the op's name and its arguments."""

    def reference_for(self, values: Values, device: Any) -> Callable[..., Any]:
        problem = custom_references.get(values["name"])
        return problem.reference if problem else _function(values["name"])

    def make_inputs(self, keywords: Values, device: Any) -> Any:
        import torch

        values = _arguments(keywords)
        schemas = torch_internals.schemas_named(keywords["name"])
        if not (
            schema := next(
                (candidate for candidate in schemas if len(candidate.arguments) >= len(values)), None
            )
        ):
            raise ParseError(f"{keywords['name']} takes fewer than {len(values)} arguments")
        made = {}
        for argument, value in zip(schema.arguments, values, strict=False):
            value = argument.default_value if value is Unrecorded else value
            is_dtype = "ScalarType" in str(argument.real_type) and value in SCALAR_TYPES
            made[argument.name] = getattr(torch, SCALAR_TYPES[value]) if is_dtype else _make_argument(value)
        # A problem that is its reference may lack the last parameters.
        for argument, value in reversed(list(zip(schema.arguments, values, strict=False))):
            if not argument.has_default_value() or value not in (Unrecorded, argument.default_value):
                break
            del made[argument.name]
        return (
            made
            if any(parameter.kwarg_only and parameter.name in made for parameter in schema.arguments)
            else tuple(made.values())
        )

    def code(self) -> str:
        return ""

    def _analysis(self, items: tuple[tuple[str, Any], ...], backward: bool) -> Analysis:  # type: ignore[override]
        """Analyses the call without caching, because the next plugin may define the same name differently."""
        return Problem._analysis.__wrapped__(self, items, backward)

    def _stated_limits(self, case: ProblemCase, spec: TensorSpec) -> tuple[float, float] | None:
        problem = custom_references.get(case.op)
        return problem._stated_limits(case, spec) if problem else None


_PROBLEM = _CustomOps(
    CUSTOM_OPS, [Flag("", "name"), Flag("", "lists")], "Ops of torch.library that a plugin defines"
)


def _parse(command: Command) -> Sequence[CustomCase]:
    if command.name.startswith(CUSTOM_OPS) and not torch_internals.schemas_named(command.name):
        raise ParseError(
            f"unknown command {command.name[:40]}; pass the file that defines this op with --plugin"
        )
    if len(command.tokens) != len(LISTS):
        raise ParseError(f'{command.name} takes 4 quoted lists, "dims" "types" "strides" "concrete"')
    lists = tuple(shlex.split(write_lists(_arguments({"lists": command.tokens}))))
    case = _PROBLEM.case(name=command.name, lists=lists)
    if not (problem := custom_references.get(command.name)):
        command.warnings.append(
            f"{command.name} has no problem as its reference, so it is checked against itself in float64"
        )
    fields = {name: getattr(case, name) for name in ProblemCase.__dataclass_fields__}
    return [replace(CustomCase(**fields), op=command.name, code=problem.code() if problem else "")]


@implementation(CUSTOM_OPS, name="torch", level=BUILT_IN_LEVEL)
def _build(case: CustomCase, target: Target) -> Callable[..., Any]:
    return case.analysis.convention.adapted(_function(case.op))


OP = _PROBLEM.as_op(commands={}, directions=("fwd",), flags=None, parse=_parse, overridable=True)
