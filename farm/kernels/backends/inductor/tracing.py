"""Runs `torch.compile` on a function, and keeps the code that Inductor generates instead of calling it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.core.torch_internals import (
    Untraceable,
    compile_fx,
    compile_fx_inner,
    dynamo_config,
    functorch_config,
    inductor_config,
)
from farm.kernels.backend import CompileError, Program
from farm.kernels.input_values import torch_dtype
from farm.kernels.kernel import as_tuple
from registry import TensorSpec, Unsupported


@dataclass
class Traced:
    """This is the result of tracing.

    Dynamo drops and reorders tensors, so each is identified by its position in a list.
    """

    graph: Any = None
    """This is Inductor's `CompiledFxGraph`."""
    held: list[Tensor] = field(default_factory=list)
    """These are the tensors that the function holds itself, and that are not inputs."""
    arguments: list[int] = field(default_factory=list)
    """These are the positions of the graph's arguments, in the inputs followed by `held`."""
    results: list[int] = field(default_factory=list)
    """These are the positions of the function's results, in the inputs followed by `held` and the graph's
    outputs.
    """


def _example_input(spec: TensorSpec, device: torch.device) -> torch.Tensor:
    """It has the input's storage offset, or Inductor would assume that a GPU can load it in aligned vectors."""
    flat = torch.empty(spec.offset + spec.extent, dtype=torch_dtype(spec.dtype), device=device)
    return flat.as_strided(spec.shape, spec.strides, spec.offset).detach()


def trace(program: Program, device: torch.device, options: Mapping[str, Any]) -> Traced:
    """Compiles the program into one Inductor graph, without running the graph."""
    inputs = [_example_input(spec, device) for spec in program.signature.inputs()]
    recorder = _Recorder(inputs)
    torch.compiler.reset()  # Otherwise, earlier cases would count towards Dynamo's limit on recompiling.
    try:
        with (
            inductor_config.patch(dict(options)),
            dynamo_config.patch(suppress_errors=False),
            functorch_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
            warnings.catch_warnings(action="ignore"),
        ):
            compiled = torch.compile(program.function, backend=recorder, fullgraph=True, dynamic=False)
            outputs = as_tuple(compiled(*inputs))
    except Exception as error:
        raise _failure(error) from None
    finally:
        torch.compiler.reset()
    return recorder.finish(outputs)


class _Recorder:
    """This Dynamo backend records the compiled graph and never runs it, so the inputs are never read."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._traced = Traced()
        self._known = list(inputs)

    def __call__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> Any:
        outputs = len(module.graph.output_node().args[0])  # type: ignore[arg-type]

        def keep(lowered: torch.fx.GraphModule, arguments: Sequence[Any], **options: Any) -> Any:
            form = len(arguments), len(lowered.graph.output_node().args[0])  # type: ignore[arg-type]
            if self._traced.graph or form != (len(examples), outputs):
                raise CompileError("part of the function would run in eager mode, around Inductor's graph")
            self._traced.graph = compile_fx_inner(lowered, arguments, **options)
            return self._traced.graph

        def stand_in(*arguments: Tensor) -> list[Tensor]:
            self._traced.held = [argument for argument in arguments if self._position(argument) is None]
            self._known += self._traced.held
            self._traced.arguments = [self._position(argument) or 0 for argument in arguments]
            markers = [torch.empty(0) for _ in range(outputs)]
            self._known += markers
            return markers

        compile_fx(module, examples, inner_compile=keep)
        return stand_in

    def finish(self, outputs: Sequence[Any]) -> Traced:
        """Returns the trace, after checking that every output is a tensor that the graph or the inputs
        provide.
        """
        for output in outputs:
            if not isinstance(output, Tensor):
                raise Mismatch(f"returned a {type(output).__name__}, not a tensor")
            if (position := self._position(output)) is None:
                raise CompileError("torch.compile fell back to eager mode: an output is not from its graph")
            self._traced.results.append(position)
        if self._traced.graph is None:
            raise Unsupported("the function computes nothing, so Inductor has no graph to compile")
        return self._traced

    def _position(self, tensor: Tensor) -> int | None:
        return next((index for index, known in enumerate(self._known) if known is tensor), None)


def _failure(error: Exception) -> Exception:
    cause = getattr(error, "inner_exception", error)
    if isinstance(cause, CompileError | Unsupported | MemoryError | torch.OutOfMemoryError):
        return cause
    if isinstance(cause, Untraceable):
        return CompileError(
            f"torch.compile cannot make one whole graph, and would fall back to eager: {cause}"
        )
    return CompileError(f"torch.compile failed: {type(cause).__name__}: {cause}")
