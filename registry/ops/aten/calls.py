"""Makes aten:: cases from a command or from a call that a program made, and finds the call for a case."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from registry.catalog import ops
from registry.dialects import parse_command
from registry.dtypes import SCALAR_TYPES
from registry.errors import ParseError
from registry.flags import FlagTable
from registry.guesses import Guess
from registry.op import AtenCall, Command
from registry.ops.aten import attention, families
from registry.ops.aten.invocation import stand_in_for
from registry.ops.aten.notation import (
    LISTS,
    Operand,
    Unrecorded,
    checked_constant,
    literal,
    operand,
    operands_of,
    read_lists,
    write_lists,
)
from registry.ops.aten.schemas import (
    MEMORY_FORMATS,
    bind_names,
    bind_positions,
    dispatched,
    overloads,
    split_name,
)
from registry.ops.aten.signature import Aten, aten_case
from registry.signature import Signature
from registry.torch_internals import schema_of

_STEERING = FlagTable()
MEMORY_AND_TYPE_CODES = {
    f"torch.{name}": code for names in (SCALAR_TYPES, MEMORY_FORMATS) for code, name in names.items()
}
MEMORY_AND_TYPE_CODES["torch.strided"] = 0
_CUSTOM = re.compile(r"\w{1,80}::\w{1,80}", re.ASCII)
_NO_KERNELS = ("prim::", "profiler::", "c10d::", "_c10d_functional::", "symm_mem::", "inductor::")
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
_VENDOR_GRADIENTS = ("cudnn_batch_norm_backward", "miopen_batch_norm_backward")
# The time of these ops depends on values inside their tensors, which no capture keeps.
_UNRECORDED_VALUES = {
    "paged_attention": "the length of each sequence, so all are taken to be near the longest",
    "routed_moe": "which experts were chosen, so they are taken at random",
    "take_rows": "which rows were picked, so they are taken at random",
}


def parse(command: Command) -> list[Aten]:
    """Returns the case of an aten:: command, which is an op's name and the profiler's four lists."""
    name, _ = split_name(command.name)
    overloads(name)  # This reports an unsupported op before any error in its arguments.
    tokens = command.tokens
    count = next((index for index, token in enumerate(tokens) if token.startswith("-")), len(tokens))
    if count != len(LISTS):
        raise ParseError(
            f'aten::{name} takes 4 quoted lists, "dims" "types" "strides" "concrete", not {count}'
        )
    _STEERING.read(tokens[count:], abbreviations=command.dialect == "boo")
    lists = [literal(text, what) for what, text in zip(LISTS, tokens, strict=False)]
    named = bind_positions(command.name, read_lists(*lists))
    case = aten_case(name, named)
    command.warnings += assumptions(name, named)
    if ("TensorList", "") in zip(lists[1], lists[3], strict=True):
        command.warnings.append(
            Guess("a TensorList is read as float; give another type as its concrete value")
        )
    return [case]


def assumptions(name: str, named: Mapping[str, Any]) -> list[str]:
    """Returns a guess for every argument whose value is assumed: text, and the number in `x * 2.5`."""
    overload, arguments = bind_names(name, named)
    guesses: list[str] = [
        Guess(
            f"traces do not record the argument {parameter.name} of aten::{name}; "
            f"it is taken to be {parameter.default}"
        )
        for parameter in overload.parameters
        if parameter.type == "str" and named.get(parameter.name) is Unrecorded
    ]
    # Arithmetic on one element, such as a step counter, takes the same time with any number.
    has_elements = any(tensor.shape for tensor in families.tensors_in(arguments))
    if has_elements and (number := stand_in_for(overload, arguments)):
        guesses.append(Guess(f"the number in aten::{name} is not recorded; it is taken to be {number}"))
    return guesses


@dataclass(frozen=True)
class Mapped:
    """A Mapped holds the cases that represent one call of a program, with notes for the user."""

    cases: tuple[Signature, ...]
    notes: tuple[str, ...]
    """How the cases differ from the call. A note that is a `Guess` marks their rows."""
    line: str | None = None
    """The command of a custom op. It replaces `cases`, because the op may not be defined in this process."""
    as_called: tuple[Signature, ...] = ()
    """If the call spells out a default that `cases` leave out, these cases spell it out too."""


def describe(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """Returns the name and values of a live call of a `torch.ops` overload, with no references to its tensors."""
    import torch

    schema = schema_of(function)
    device = next((argument.device for argument in args if isinstance(argument, torch.Tensor)), None)

    def plain(value: Any, schema_type: str) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.is_nested:
                raise ParseError("sparse and nested tensors are not supported")
            return operand(str(value.dtype).removeprefix("torch."), tuple(value.shape), value.stride())
        if schema_type == "Tensor" and type(value) in (int, float):
            return Operand("int64" if type(value) is int else "float64", (), ())  # A trace shows it so.
        if (
            schema_type in ("List[Tensor]", "List[Optional[Tensor]]")
            and value
            and all(item is not None for item in value)
        ):
            tensors = tuple(plain(item, "Tensor") for item in value)
            if len({tensor.dtype for tensor in tensors}) > 1:
                raise ParseError("the tensors of a list differ in dtype")
            return tensors
        if isinstance(value, torch.device):
            if value != device:
                raise ParseError("moves a tensor between devices")
            return None
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            if str(value) not in MEMORY_AND_TYPE_CODES:
                raise ParseError(f"{value} is not supported")
            return MEMORY_AND_TYPE_CODES[str(value)]
        return checked_constant(value)

    _check_name(schema.name)
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | dict(kwargs)
    values = [
        plain(given.get(argument.name, argument.default_value), str(argument.type))
        for argument in schema.arguments
    ]
    return schema.name, values


def map_recorded(op: str, dims: Any, types: Any, strides: Any, concrete: Any) -> Mapped:
    """Returns the cases for one event of a trace. Raises `ParseError` with the reason if there are none."""
    _check_name(op)
    return map_call(op, read_lists(dims, types, strides, concrete))


def map_call(op: str, values: Sequence[Any]) -> Mapped:
    """Returns the cases of an op that claims the call through `from_aten`, or else the call's aten:: case."""
    if claim := _claim(op):
        return _claimed(op, claim, values)
    if not op.startswith("aten::"):
        if not any(map(operands_of, values)):
            raise ParseError("takes no tensor")
        return Mapped((), (f"{op} needs the --plugin that defines it",), f"{op} {write_lists(values)}")
    called, _ = split_name(op)
    name, notes = _functional(called), list[str]()
    if name != called:
        notes.append(Guess(f"in-place {op} is listed as aten::{name}"))
    if name in _VENDOR_GRADIENTS or name in _BATCH_NORMS:
        name, values = _portable_batch_norm(name, values)
    elif (count := _without_out(name, values)) is not None:
        values = values[:count]
        notes.append(Guess(f"{op} with out= is listed without it"))
    named = bind_positions(f"aten::{name}", values)
    notes += assumptions(name, named)
    if families.listed_family(name) is families.ATTENTION and name.startswith("_"):
        name, named = "scaled_dot_product_attention", _portable_attention(aten_case(name, named).bound()[1])
    case = as_called = aten_case(name, named)
    if name == "scaled_dot_product_attention":
        case = aten_case(name, attention.without_defaults(case.bound()[1]))
    arguments = case.analysis.named(case.inputs())
    claimed = f"aten::{called}" if called in _VENDOR_GRADIENTS else case.op
    for hook in (registered.from_aten for registered in ops() if registered.from_aten):
        if cases := hook(claimed, arguments):
            return Mapped(tuple(cases), tuple(notes))
    if called in _VENDOR_GRADIENTS:
        notes.append(Guess(f"{op} is listed as aten::{name}, which is not the vendor's kernel"))
    elif name != _functional(called):
        notes.append(f"{op} is listed as aten::{name}, which runs on any device")
    return Mapped((case,), tuple(notes), as_called=(as_called,) if as_called != case else ())


def _claim(op: str) -> Callable[[Sequence[Any]], Signature] | None:
    return next((registered.from_calls[op] for registered in ops() if op in registered.from_calls), None)


def _claimed(op: str, claim: Callable[[Sequence[Any]], Signature], values: Sequence[Any]) -> Mapped:
    try:
        case = claim(values)
        (case,) = parse_command(case.command())  # Parsing checks every value as it checks a flag.
    except ParseError as error:
        raise ParseError(f"{op} {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError):
        raise ParseError(f"{op} has arguments of a form that farm does not know") from None
    notes = [] if op.startswith("aten::") else [f"{op} is listed as {case.op}, which runs PyTorch's kernels"]
    if "grouped" in op:
        notes.append(Guess(f"the groups of {op} are listed as equal in size"))
    if stand_in := _UNRECORDED_VALUES.get(case.op):
        notes.append(Guess(f"{op} does not record {stand_in}"))
    return Mapped((case,), tuple(notes))


def _functional(name: str) -> str:
    return name[:-1] if name.endswith("_") and not name.endswith("__") and dispatched(name[:-1]) else name


def _check_name(op: str) -> None:
    """Refuses an op that farm never runs, so that this reason is reported before any about its arguments."""
    if _claim(op) or (_CUSTOM.fullmatch(op) and not op.startswith(("aten::", *_NO_KERNELS))):
        return
    if not op.startswith("aten::"):
        raise ParseError("is not an ATen op")
    name = _functional(split_name(op)[0])
    if name not in (*_BATCH_NORMS, *_VENDOR_GRADIENTS):
        overloads(name)


def _without_out(name: str, values: Sequence[Any]) -> int | None:
    """Returns how many values come before the `out=` tensors, or None if the call has none."""
    try:
        bind_positions(f"aten::{name}", values)
    except ParseError:
        for function in dispatched(name):
            outs = [argument.is_out for argument in schema_of(function).arguments]
            if len(outs) == len(values) and any(outs) and isinstance(values[-1], Operand):
                return outs.index(True)
    return None


def _portable_batch_norm(name: str, values: Sequence[Any]) -> tuple[str, list[Any]]:
    if len(values) < 8:
        raise ParseError(f"aten::{name} takes at least 8 arguments")
    if name in _BATCH_NORMS:
        return "batch_norm", [*values[:8], True]
    x, gradient, *statistics, epsilon = values[:8]
    return "native_batch_norm_backward", [gradient, x, *statistics, True, epsilon, [True] * 3]


def _portable_attention(arguments: Mapping[str, Any]) -> dict[str, Any]:
    names = ("query", "key", "value", "is_causal", "scale")
    named = {name: arguments.get(name, Unrecorded) for name in names}
    grouped = arguments["query"].shape[1] != arguments["key"].shape[1]
    return named | {"attn_mask": attention.mask_of(arguments), "enable_gqa": grouped}


def to_aten(case: Aten) -> AtenCall | None:
    """Returns the call that an aten:: case can replace, or None."""
    call = case.analysis
    parameters, function = call.overload.parameters, call.overload.function
    positions = tuple(
        position
        for position, parameter in enumerate(parameters)
        if isinstance(call.arguments[parameter.name], Operand) and not parameter.keyword_only
    )
    asked_for = sum(call.arguments.get("output_mask") or [True] * len(schema_of(function).returns))
    # Torch passes numbers to such an op as specially marked tensors, which Python cannot pass on.
    tensor_count = sum(parameter.type == "Tensor" for parameter in parameters)
    takes_numbers = call.overload.family is families.ELEMENTWISE and tensor_count > 1
    has_all = len(positions) == len(call.inputs) and len(call.kept) == asked_for
    if not has_all or positions[0] != 0 or call.updated or takes_numbers:
        return None
    return AtenCall(function.__name__, positions, call.kept)
