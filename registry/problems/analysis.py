"""Works out a problem's tensors and work by running it, on meta tensors if it can do without values."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from registry.dtypes import DTYPES
from registry.errors import ParseError
from registry.problems.arguments import flattened, leaves, split
from registry.problems.calling import Convention
from registry.tensors import Tensor, TensorSpec

MOST_REAL_BYTES = 1 << 30
_LIVE_TEMPORARIES = 3

Setup = Callable[[str], tuple[Callable[..., Any], Any]]
"""From a device to the reference, and what the inputs function returns."""


@dataclass(frozen=True)
class Analysis:
    convention: Convention
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    flops: int = 0
    bytes: int | None = None
    """None if the work could not be counted."""
    multiplies: bool = True
    convolves: bool = False
    scratch_bytes: int = 0


def analyse(setup: Setup, *, backward: bool, declared: Sequence[TensorSpec] = ()) -> Analysis:
    """With `declared` outputs, a reference that needs values is not run, and its work is not counted."""
    size = 0
    with warnings.catch_warnings(action="ignore"):
        try:
            reference, made = setup("meta")
            template, tensors = split(made, reference)
            size = sum(each.nbytes for each in tensors.values())
            return _of_run(reference, made, backward)
        except ParseError:
            raise
        except Exception as error:
            if declared and size and not backward:
                inputs = tuple(_spec(*each) for each in tensors.items())
                return Analysis(Convention(template, len(inputs)), inputs, tuple(declared))
            if size > MOST_REAL_BYTES:
                raise ParseError(
                    f"its inputs are over 1 GiB, so it must run on meta tensors, but it raised {_cause(error)}"
                ) from None
        try:
            return _of_run(*setup("cpu"), backward)
        except ParseError:
            raise
        except (Exception, SystemExit) as error:
            raise ParseError(f"the problem raised {_cause(error)}") from None


def _of_run(reference: Callable[..., Any], made: Any, backward: bool) -> Analysis:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from registry.problems.tally import Tally, storage_of

    template, named = split(made, reference)
    if not named:
        raise ParseError("the inputs function returns no tensor")
    inputs, tensors = [_spec(*each) for each in named.items()], [each.detach() for each in named.values()]
    # An input that shares its memory with another would seem to be updated along with it.
    tensors = [_apart(each) for each in tensors]
    convention = Convention(template, len(tensors))
    with torch.no_grad(), FlopCounterMode(display=False) as counter, Tally() as tally:
        result = template.applied(reference, {})(*tensors)
    results = [_spec(f"output{path}", each) for path, each in leaves(result)]
    updated = tuple(at for at, each in enumerate(tensors) if tally.written[storage_of(each)])
    is_flat = isinstance(result, torch.Tensor) or (
        isinstance(result, tuple | list) and all(isinstance(each, torch.Tensor) for each in result)
    )
    convention = replace(convention, is_flat=is_flat, updated=updated)
    outputs = [*results, *(inputs[at] for at in updated)]
    inputs = [replace(spec, mutated=at in updated) for at, spec in enumerate(inputs)]
    if not outputs:
        raise ParseError("the reference returns no tensor, and updates none")
    if backward:
        convention = _differentiating(convention, list(named.values()), flattened(result))
        given = [
            torch.empty_like(flattened(result)[at], memory_format=torch.contiguous_format)
            for at in convention.graded
        ]
        outputs += [replace(inputs[at], name=f"grad_{inputs[at].name}") for at in convention.differentiated]
        inputs += [
            _spec(f"grad_{results[at].name}", each) for at, each in zip(convention.graded, given, strict=True)
        ]
        with torch.no_grad(), FlopCounterMode(display=False) as counter, Tally() as tally:
            result = convention.adapted(reference)(*tensors, *given)
    own = set(map(storage_of, tensors))
    return Analysis(
        convention,
        tuple(inputs),
        tuple(TensorSpec(each.name, each.shape, each.dtype, any_layout=True) for each in outputs),
        flops=counter.get_total_flops() or tally.elementwise,
        bytes=tally.moved_bytes()
        + sum(each.nbytes for each in flattened(result) if storage_of(each) not in own),
        multiplies=counter.get_total_flops() > 0,
        convolves=any("convolution" in str(op) for op in counter.get_flop_counts().get("Global", ())),
        scratch_bytes=8 * _LIVE_TEMPORARIES * tally.largest_elements,
    )


def _apart(tensor: Tensor) -> Tensor:
    spec = _spec("", tensor)
    return tensor.as_strided((spec.extent,), (1,)).clone().as_strided(spec.shape, spec.strides)


def _differentiating(convention: Convention, inputs: list[Tensor], results: list[Tensor]) -> Convention:
    def floating(tensors: list[Tensor]) -> tuple[int, ...]:
        return tuple(
            at for at, each in enumerate(tensors) if each.is_floating_point() and each.element_size() > 1
        )

    if convention.updated:
        raise ParseError("--backward does not go with a reference that updates its inputs")
    differentiated = tuple(at for at, each in enumerate(inputs) if each.requires_grad) or floating(inputs)
    if not (differentiated and floating(results)):
        raise ParseError("--backward needs a floating input and a floating result")
    return replace(convention, differentiated=differentiated, graded=floating(results))


def _spec(name: str, tensor: Any) -> TensorSpec:
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise ParseError(f"{name} is a {type(tensor).__name__}; a reference returns tensors")
    if (dtype := str(tensor.dtype).removeprefix("torch.")) not in DTYPES:
        raise ParseError(f"{name} is of {dtype}, which is not supported")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ParseError(f"{name} is sparse or nested, which is not supported")
    if not tensor.numel():
        raise ParseError(f"{name} would be empty; check the sizes")
    return TensorSpec(name, tuple(tensor.shape), dtype, tensor.stride())


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}".removesuffix(": ")
