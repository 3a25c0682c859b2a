"""Turns an overload and its arguments into a function of the input tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from registry.dtypes import SCALAR_TYPES
from registry.errors import Unsupported
from registry.ops.aten.families import Arguments
from registry.ops.aten.notation import Operand, operands_of
from registry.ops.aten.schemas import MEMORY_FORMATS, Overload, Parameter
from registry.torch_internals import schema_of

# A trace shows the 2.5 of `x * 2.5` as a tensor without dimensions, and does not record its value.
_TAKES_NUMBERS = ("add", "sub", "mul", "div", "floor_divide", "true_divide")
_STAND_INS = {"float64": 1.5, "int64": 2}


def stand_in_for(overload: Overload, arguments: Arguments) -> float | None:
    """Returns the number that stands for one that torch had wrapped in a tensor, or None if the call has none."""
    other = arguments.get("other")
    if overload.name in _TAKES_NUMBERS and isinstance(other, Operand) and not other.shape:
        return _STAND_INS.get(other.dtype)
    return None


def with_numbers(overload: Overload, arguments: Arguments) -> Arguments:
    """Returns the arguments, with a Python number in the place of one that torch had wrapped in a tensor."""
    number = stand_in_for(overload, arguments)
    return {**arguments, "other": number} if number else arguments


def invocation(
    overload: Overload, arguments: Arguments, kept: Sequence[int] | None, updated: Sequence[int] = ()
) -> Callable[..., Any]:
    """Builds a function that returns the `kept` outputs (None for all), and then the `updated` inputs."""
    template, slots, names, count = [], [], [], 0
    for position, parameter in enumerate(overload.parameters):
        value = arguments[parameter.name]
        if tensors := operands_of(value):
            slots.append((position, count, 0 if isinstance(value, Operand) else count + len(tensors)))
            count += len(tensors)
        template.append(None if tensors else _torch_value(parameter, value))
        if parameter.keyword_only:
            names.append(parameter.name)
    function, split, label = overload.function, len(template) - len(names), f"aten::{overload.name}"
    single = len(schema_of(function).returns) == 1

    def call(*inputs: Any) -> Any:
        values: list[Any] = list(template)
        for position, start, stop in slots:
            values[position] = list(inputs[start:stop]) if stop else inputs[start]
        try:
            if names:
                result = function(*values[:split], **dict(zip(names, values[split:], strict=True)))
            else:
                result = function(*values)
        except NotImplementedError as error:
            cause = str(error).partition("\n")[0][:200] or "torch does not implement this call"
            raise Unsupported(f"{label}: {cause}") from None
        if kept is None or (single and not updated):
            return result
        outputs = [result] if single else [result[index] for index in kept]
        outputs += [inputs[index] for index in updated]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call


def _torch_value(parameter: Parameter, value: Any) -> Any:
    import torch

    names = {"ScalarType": SCALAR_TYPES, "MemoryFormat": MEMORY_FORMATS}.get(parameter.type)
    return getattr(torch, names[value]) if names and value is not None else value
