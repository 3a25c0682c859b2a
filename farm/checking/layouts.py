"""Makes a problem's case with one of its inputs strided."""

from collections.abc import Iterator
from dataclasses import replace

from registry import Signature, TensorSpec
from registry.problems.case import ProblemCase
from registry.tensors import Shape, dense_strides

_MOST_INPUTS = 8  # A whole model has hundreds of weights, and its own inputs come first.
_ROW_GAP = 16  # This many elements keep the alignment that each row had.


def strided_cases(case: Signature) -> Iterator[tuple[str, Signature]]:
    """Yields a description and a case for each other layout of each input.

    It yields nothing for a driver's or an ATen command. That states its strides, so a kernel may rely on them.
    """
    if not isinstance(case, ProblemCase):
        return
    specs = case.inputs()
    for position, spec in enumerate(specs[:_MOST_INPUTS]):
        for name, strides in _other_layouts(spec):
            inputs = (*specs[:position], replace(spec, strides=strides), *specs[position + 1 :])
            strided = replace(case, analysis=replace(case.analysis, inputs=inputs))
            yield f"with input {spec.name} {name} (strides {strides})", strided


def _other_layouts(spec: TensorSpec) -> Iterator[tuple[str, Shape]]:
    """A broadcast input has none, since its values must stay equal."""
    if spec.extent < spec.elements or not spec.shape:
        return
    shape, rank = spec.shape, len(spec.shape)
    layouts = {"as every second element of a buffer": tuple(2 * step for step in dense_strides(shape))}
    if rank > 1:
        layouts["as a slice of wider rows"] = dense_strides((*shape[:-1], shape[-1] + _ROW_GAP))
        layouts["transposed"] = dense_strides(shape, (*range(rank - 2), rank - 1, rank - 2))
    yield from ((name, strides) for name, strides in layouts.items() if not spec.has_strides(strides))
