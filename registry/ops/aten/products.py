"""The ATen calls that are one matrix product, and so the same problem as a gemm line."""

import contextlib
import math
from dataclasses import replace
from typing import Any

from registry.blas import BlasCall
from registry.dtypes import BLAS_FLOATS
from registry.errors import ParseError
from registry.op import Canonical
from registry.ops.aten.notation import operand
from registry.ops.aten.signature import Aten, aten_case
from registry.ops.gemm.signature import Gemm
from registry.signature import Signature
from registry.tensors import TensorSpec, dense_strides

_CALLS = [("mm", "addmm", ("mat1", "mat2")), ("bmm", "baddbmm", ("batch1", "batch2"))]
_Matrices = tuple[TensorSpec, TensorSpec, TensorSpec, list[TensorSpec]]


def _matrices(case: Aten) -> _Matrices | None:
    """Returns a, b and y of `y = a @ b`, and the tensors added to y. They are matrices, or batches of matrices."""
    inputs, shape = case.inputs(), case.output_shape
    if case.dtype not in BLAS_FLOATS or case.outputs()[0].dtype != case.dtype:
        return None
    if case.op in ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"):
        *addends, a, b = inputs
    elif case.op == "aten::linear" and len(inputs[1].shape) == 2:
        a, b, addends = inputs[0], inputs[1].transposed(), list(inputs[2:])
        shape = math.prod(shape[:-1]), shape[-1]
        if len(a.shape) != 2:
            if not a.has_strides(dense_strides(a.shape)):
                return None
            a = TensorSpec("a", (shape[0], a.shape[-1]), case.dtype)
    else:
        return None
    return a, b, TensorSpec("y", shape, case.dtype), addends


def _has_bias(case: Aten, y: TensorSpec, addends: list[TensorSpec]) -> bool:
    return [addend.shape for addend in addends] == [y.shape[-1:]] and case.analysis.arguments.get(
        "beta", 1
    ) == 1


def blas_call(case: Aten) -> BlasCall | None:
    """Returns the BLAS call that PyTorch makes for a case, or None if the case is not one matrix product."""
    found = _matrices(case)
    return found and BlasCall.of(*found[:3], has_bias=_has_bias(case, *found[2:]))


def canonical(case: Aten) -> Canonical | None:
    """Returns the gemm problem that does the same work as the case, or None."""
    if not (found := _matrices(case)):
        return None
    a, b, y, addends = found
    alpha, beta = (float(case.analysis.arguments.get(name, 1)) for name in ("alpha", "beta"))
    gemm = Gemm(direction="fwd", dtype=case.dtype, m=1, n=1, k=1, alpha=alpha)
    places = [1, 2, 0] if addends and case.op != "aten::linear" else [0, 1, 2]
    if _has_bias(case, y, addends) and addends[0].has_strides((1,)):
        # A gemm line's bias runs down the columns.
        gemm, a, b, y = replace(gemm, bias_dtype=case.dtype), b.transposed(), a.transposed(), y.transposed()
        places[:2] = places[1], places[0]
    elif addends and addends[0].shape == y.shape and beta:
        gemm = replace(gemm, beta=beta)
    elif addends:
        return None
    plain = gemm.of_matrices(a, b, addends[0] if gemm.beta else y, y).canonical()
    return Canonical(plain.problem, tuple(places[index] for index in plain.inputs))


def restate(problem: Signature) -> list[Aten]:
    """Returns the aten:: cases that do the same work as a gemm problem."""
    if not isinstance(problem, Gemm):
        return []
    a, b, c = map(problem.matrix, "abc")
    bias = [TensorSpec("bias", (problem.m,), problem.dtype)] if problem.bias_dtype else []
    plain, adding, names = _CALLS[problem.batch > 1]
    cases = []
    for left, right, added in ((a, b, c), (b.transposed(), a.transposed(), c.transposed())):
        calls: list[Any] = [(plain, {"self": left, "mat2": right}, {})]
        if addends := [added] if problem.beta else bias:
            scales = {"alpha": problem.alpha, "beta": problem.beta or 1}
            tensors = {"self": addends[0], **dict(zip(names, (left, right), strict=True))}
            calls = [(adding, tensors, {name: value for name, value in scales.items() if value != 1})]
        linear = dict(zip(("input", "weight", "bias"), (left, right.transposed(), *bias), strict=False))
        for name, tensors, numbers in [*calls, ("linear", linear, {})]:
            with contextlib.suppress(ParseError):
                named = {key: operand(spec.dtype, spec.shape, spec.strides) for key, spec in tensors.items()}
                cases.append(aten_case(name, named | numbers))
    return [case for case in dict.fromkeys(cases) if (found := canonical(case)) and found.problem == problem]
