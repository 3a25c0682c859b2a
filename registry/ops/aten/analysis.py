"""Works out a call's inputs, outputs and FLOPs on meta tensors, which have shapes but no memory."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from registry.dtypes import DTYPES, HALVES, UNIT_ROUNDOFF
from registry.errors import ParseError, Unsupported
from registry.ops.aten import attention, families
from registry.ops.aten.domains import value_range
from registry.ops.aten.families import Arguments, tensors_in
from registry.ops.aten.invocation import invocation, with_numbers
from registry.ops.aten.notation import Operand, operands_of
from registry.ops.aten.schemas import Overload
from registry.tensors import MAX_ELEMENTS, TensorSpec
from registry.torch_internals import schema_of

# Torch divides by some of these before it checks them, which would end the process.
_POSITIVE = (
    *("groups", "num_groups", "group", "stride", "dilation", "kernel_size", "step", "num_weights"),
    *("upscale_factor", "downscale_factor"),
)
_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")
# The slack that allows for one more rounding to the format; a slack of 1 is 32 roundings to float32.
_SLACK_PER_ROUNDING = {dtype: UNIT_ROUNDOFF[dtype] / UNIT_ROUNDOFF["float32"] / 32 for dtype in HALVES}


@dataclass(frozen=True)
class Analysis:
    """An Analysis holds an ATen call's overload and arguments, and the tensors and FLOPs that follow from them."""

    overload: Overload
    arguments: Arguments
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kept: tuple[int, ...]
    """The positions of the op's own results that are outputs of the case."""
    flops: int

    @property
    def updated(self) -> tuple[int, ...]:
        return tuple(index for index, spec in enumerate(self.inputs) if spec.mutated)

    def named(self, tensors: Any) -> dict[str, Any]:
        """Returns the arguments by name, with these tensors in the places of the inputs."""
        names = [spec.name for spec in self.inputs]
        return {**self.arguments, **dict(zip(names, tensors, strict=True))}


def analyse(overload: Overload, arguments: Arguments) -> Analysis:
    """Runs a call on meta tensors and returns its analysis. Raises `ParseError` if farm cannot run or check it."""
    arguments = with_numbers(overload, arguments)
    if cause := _refusal(overload, arguments):
        raise ParseError(f"aten::{overload.name} {cause}")
    try:
        results, counted_flops = _run_on_meta(overload, arguments)
        inputs = _inputs(overload, arguments)
        mask = arguments.get("output_mask") or [True] * len(results)
        checked = results[: overload.family.outputs]
        kept = tuple(index for index, result in enumerate(checked) if result is not None and mask[index])
        outputs = [_output(overload, arguments, index, results[index]) for index in kept]
    except ParseError:
        raise
    except Unsupported as error:
        raise ParseError(f"the output shapes cannot be inferred for {error}") from None
    except Exception as error:  # Meta kernels raise anything from AssertionError to ZeroDivisionError.
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise ParseError(f"aten::{overload.name} refuses these arguments: {cause}") from None
    if not outputs:
        raise ParseError(f"aten::{overload.name} is asked for no output")
    terms, precision = outputs[0].reduction, outputs[0].dtype
    outputs += [
        TensorSpec(spec.name, spec.shape, spec.dtype, reduction=terms, precision=precision, any_layout=True)
        for spec in inputs
        if spec.mutated
    ]
    flops = counted_flops or _uncounted_flops(overload, inputs, outputs[0])
    return Analysis(overload, arguments, inputs, tuple(outputs), kept, flops)


def _refusal(overload: Overload, arguments: Arguments) -> str:
    tensors = tensors_in(arguments)
    if not tensors:
        return "is given no tensor"
    if not all(tensor.elements for tensor in tensors):
        return "is given an empty tensor"
    if any(tensor.dtype not in DTYPES for tensor in tensors):
        return "is given a uint64 tensor, which is not supported"
    if overload.family.one_dtype and len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
        return f"needs tensors of one dtype, not {' and '.join(sorted(dtypes))}"
    for name in _POSITIVE:
        value = arguments.get(name, 1)
        if any(type(item) is int and item < 1 for item in (value if isinstance(value, list) else [value])):
            return f"needs {name} to be 1 or more"
    if arguments.get("dropout_p") or arguments.get("return_debug_mask"):
        return "is random with dropout; set dropout_p to 0"
    if arguments.get("sparse") or arguments.get("sparse_grad"):
        return "with sparse gradients is not supported"
    if arguments.get("sorted") is False:
        return "leaves the order open with sorted=False, so its result cannot be checked"
    if arguments.get("grad_input_mask", [True] * 3 + [False]) != [True] * 3 + [False]:
        return "is supported for the gradients of query, key and value together only"
    if overload.name == "_to_copy" and arguments["dtype"] is None and arguments["memory_format"] is None:
        return "without a dtype or memory format only moves a tensor between devices"
    for name in ("index", "indices"):
        if any(operand.dtype not in ("int32", "int64") for operand in operands_of(arguments.get(name))):
            return f"needs {name} to be of type long int"
    return attention.refusal(arguments) if attention.is_attention(overload) else ""


def _run_on_meta(overload: Overload, arguments: Arguments) -> tuple[tuple[Any, ...], int]:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    tensors = [
        torch.empty_strided(
            operand.shape, operand.strides, dtype=getattr(torch, operand.dtype), device="meta"
        )
        for operand in tensors_in(arguments)
    ]
    if attention.is_attention(overload):
        return attention.meta_results(arguments), attention.flops(arguments)
    with warnings.catch_warnings(action="ignore"), FlopCounterMode(display=False) as counter:
        result = invocation(overload, arguments, None)(*tensors)
    results = tuple(result) if isinstance(result, tuple | list) else (result,)
    if any(output is tensor for output in results for tensor in tensors):
        raise ParseError(f"aten::{overload.name} returns its input as it is")
    return results, counter.get_total_flops()


def _inputs(overload: Overload, arguments: Arguments) -> tuple[TensorSpec, ...]:
    # Batch norm's schema does not say that training updates the running statistics.
    trains = bool(arguments.get("training") or arguments.get("use_input_stats"))
    return tuple(
        TensorSpec(
            name if isinstance(value, Operand) else f"{name}{index}",
            tensor.shape,
            tensor.dtype,
            tensor.strides,
            value_range(overload.name, name, tensor, arguments),
            mutated=trains and name.startswith("running_"),
        )
        for name, value in arguments.items()
        for index, tensor in enumerate(operands_of(value))
    )


def _output(overload: Overload, arguments: Arguments, index: int, result: Any) -> TensorSpec:
    family, shape, dtype = overload.family, tuple(result.shape), str(result.dtype).removeprefix("torch.")
    if not 0 < math.prod(shape) <= MAX_ELEMENTS:
        raise ParseError(
            f"the output of aten::{overload.name} would be empty or past 2^48 elements: {list(shape)}"
        )
    if dtype not in DTYPES:
        raise ParseError(f"aten::{overload.name} would return {dtype}, which is not supported")
    terms = max(family.terms(arguments, shape), 1)
    involved = {dtype} | {
        tensor.dtype for tensor in tensors_in(arguments) if tensor.shape and family.arithmetic
    }
    precision = next((candidate for candidate in _COARSEST_FIRST if candidate in involved), dtype)
    narrow = family.narrow_sum or (family.narrow_parameter_sums and index > 0)
    roundings = family.roundings + (math.sqrt(terms) / 2 if narrow else 0)
    asks_for_layout = arguments.get("memory_format") is not None
    return TensorSpec(
        schema_of(overload.function).returns[index].name or f"output{index or ''}",
        shape,
        dtype,
        tuple(result.stride()) if asks_for_layout else (),
        reduction=terms,
        slack=family.slack + roundings * _SLACK_PER_ROUNDING.get(precision, 0.0),
        precision=precision if precision != dtype and "float" in dtype else "",
        any_layout=not asks_for_layout,
        partial_sums=family.partial_sums[min(index, len(family.partial_sums) - 1)],
    )


def _uncounted_flops(overload: Overload, inputs: tuple[TensorSpec, ...], output: TensorSpec) -> int:
    """Estimates FLOPs at one per element, because torch counts only matrix products and convolutions."""
    if overload.family is families.PRODUCT:
        return 2 * output.elements * output.reduction
    return max(spec.elements for spec in (*inputs, output)) if overload.family.arithmetic else 0
