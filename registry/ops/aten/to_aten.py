"""The call that an aten:: case can stand in for."""

from registry.op import AtenCall
from registry.ops.aten import families
from registry.ops.aten.notation import Operand
from registry.ops.aten.signature import Aten


def to_aten(case: Aten) -> AtenCall | None:
    call = case.analysis
    parameters, function = call.overload.parameters, call.overload.function
    positions = tuple(
        position
        for position, each in enumerate(parameters)
        if isinstance(call.arguments[each.name], Operand) and not each.keyword_only
    )
    asked_for = sum(call.arguments.get("output_mask") or [True] * len(function._schema.returns))
    # Torch passes numbers to such an op as tensors of a special kind, which Python cannot hand on.
    takes_numbers = (
        call.overload.family is families.ELEMENTWISE and sum(each.kind == "Tensor" for each in parameters) > 1
    )
    has_all = len(positions) == len(call.inputs) and len(call.kept) == asked_for
    if not has_all or positions[0] != 0 or call.updated or takes_numbers:
        return None
    return AtenCall(function.__name__, positions, call.kept)
