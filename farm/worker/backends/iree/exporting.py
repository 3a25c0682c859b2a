"""Turns an implementation's function into MLIR that `iree-compile` reads."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from farm.worker.backends.iree.layouts import from_storage, stored_shape, to_storage
from farm.worker.inputs import torch_dtype
from farm.worker.numerics import Mismatch, as_tuple
from farm.worker.pipeline import CompileError, Program
from registry import TensorSpec, Unsupported

ENTRY_POINT = "main"

aten = torch.ops.aten


class _OnStorage(torch.nn.Module):
    """The function as IREE calls it: on packed storage, changing no input."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program

    def forward(self, *storages: Tensor) -> tuple[Tensor, ...]:
        signature = self.program.signature
        inputs = [
            from_storage(storage.clone() if spec.mutated else storage, spec)
            for storage, spec in zip(storages, signature.inputs(), strict=True)
        ]
        outputs, specs = as_tuple(self.program.function(*inputs)), signature.outputs()
        if len(outputs) != len(specs):
            raise Mismatch(f"returned {len(outputs)} outputs, expected {len(specs)}")
        for output, spec in zip(outputs, specs, strict=True):
            _check_form(output, spec)
        return tuple(map(to_storage, outputs, specs))


def _check_form(output: Any, spec: TensorSpec) -> None:
    """The artifact's bytes are read back as the signature describes them, so that must be what they are."""
    if not isinstance(output, Tensor):
        raise Mismatch(f"{spec.name} is a {type(output).__name__}, not a tensor")
    if output.shape != spec.shape:
        raise Mismatch(f"{spec.name} has shape {tuple(output.shape)}, expected {spec.shape}")
    if output.dtype != torch_dtype(spec.dtype):
        raise Mismatch(f"{spec.name} has dtype {output.dtype}, expected torch.{spec.dtype}")


def exported(program: Program, *, decomposed: bool = False) -> str:
    """The program in MLIR's torch dialect. Ops stay whole, for IREE to lower, unless `decomposed`."""
    examples = tuple(
        torch.empty(stored_shape(spec), dtype=torch_dtype(spec.dtype)) for spec in program.signature.inputs()
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.export.export(_OnStorage(program), examples, strict=False)
            return as_mlir(traced.run_decompositions(_decompositions(decomposed)))
    except (Mismatch, Unsupported):
        raise
    except Exception as error:
        raise CompileError(f"the export to IREE failed: {type(error).__name__}: {error}") from None


def as_mlir(traced: torch.export.ExportedProgram) -> str:
    from iree.compiler.extras.fx_importer import FxImporter

    for node in traced.graph.nodes:
        _forget_strides(node)
    traced.graph.eliminate_dead_code()
    importer = FxImporter()
    importer.import_frozen_program(traced, func_name=ENTRY_POINT)
    return str(importer.module)


def _forget_strides(node: torch.fx.Node) -> None:
    """IREE's tensors are values, so asking for memory in a layout means nothing to it, and it refuses to."""
    if node.target in (aten.new_empty_strided.default, aten.new_empty.default):
        node.target, node.args = aten.new_zeros.default, node.args[:2]
    elif node.target is aten.empty_strided.default:
        node.target, node.args = aten.zeros.default, node.args[:1]
    if "memory_format" in node.kwargs:
        node.kwargs = {name: value for name, value in node.kwargs.items() if name != "memory_format"}


def _decompositions(everything: bool) -> dict[Any, Callable[..., Any]]:
    from torch._decomp import get_decompositions

    table = dict(torch.export.default_decompositions().materialize()) if everything else {}
    return table | get_decompositions(_NEVER_LOWERED) | {aten.as_strided.default: _as_strided}


_NEVER_LOWERED = [aten.native_layer_norm_backward, aten.native_batch_norm_backward]


def _as_strided(
    tensor: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Any:
    """As reshapes and transposes, where those can do it."""
    before = TensorSpec("a tensor", tuple(tensor.shape), "", tensor.stride())
    after = TensorSpec("a view", tuple(shape), "", tuple(strides))
    if (
        offset not in (None, tensor.storage_offset())
        or len({before.elements, before.extent, after.extent, after.elements}) > 1
    ):
        return NotImplemented
    return from_storage(to_storage(tensor, before).reshape(stored_shape(after)), after)
