"""Finds cases of different ops that do the same work on the same memory, such as a gemm line and `aten::mm`.

Each keeps its own key, but they share winners and a plugin's implementations. Dtypes, sizes, strides, alpha and beta
must agree. A line with `--beta 1` adds a whole matrix, so only one with `--bias_vector` matches a `linear` with a bias.
"""

from collections.abc import Callable
from typing import Any

from registry.catalog import op_named, ops
from registry.op import Canonical
from registry.signature import Signature
from registry.tensors import TensorSpec


def canonical(case: Signature) -> Canonical | None:
    """Returns the canonical form of a case, or None if its op gives it none."""
    hook = op_named(case.op).canonical
    return hook(case) if hook else None


def problem_of(case: Signature) -> Signature:
    """Returns a signature that is equal for all cases that do the same work."""
    return found.problem if (found := canonical(case)) else case


def twins(case: Signature) -> list[Signature]:
    """Returns the case's twins: other cases that do the same work. Every op offers at most a few."""
    if not (found := canonical(case)):
        return []
    return [twin for op in ops() if op.restate for twin in op.restate(found.problem) if twin != case]


def adapted(function: Callable[..., Any], twin: Signature, case: Signature) -> Callable[..., Any]:
    """Turns a function of the twin's tensors into one of the case's. It takes views, and copies nothing."""
    theirs, ours = canonical(twin), canonical(case)
    if twin == case or not (theirs and ours):
        return function
    places = [ours.inputs[theirs.inputs.index(index)] for index in range(len(theirs.inputs))]
    views = [(at, _view(case.inputs()[at], spec)) for at, spec in zip(places, twin.inputs(), strict=True)]
    (returned,), (wanted,) = twin.outputs(), case.outputs()
    as_wanted = _view(returned, wanted)

    def call(*inputs: Any) -> Any:
        result = function(*[view(inputs[at]) for at, view in views])
        return as_wanted(returned.arrange(result[0] if isinstance(result, tuple | list) else result))

    return call


def _view(given: TensorSpec, wanted: TensorSpec) -> Callable[[Any], Any]:
    if (given.shape, given.strides) == (wanted.shape, wanted.strides):
        return lambda tensor: tensor
    return lambda tensor: tensor.as_strided(wanted.shape, wanted.strides)
