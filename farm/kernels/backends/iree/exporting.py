"""Turns an implementation's function into MLIR that `iree-compile` reads."""

import warnings
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from farm.core.checks import Mismatch
from farm.kernels.backend import CompileError, Program
from farm.kernels.backends.iree.decompositions import DecomposingEarly, decompositions, respell
from farm.kernels.backends.iree.knobs import FLOAT32
from farm.kernels.backends.iree.layouts import from_storage, stored_shape, to_storage
from farm.kernels.input_values import torch_dtype
from farm.kernels.kernel import as_tuple
from registry import TensorSpec, Unsupported

ENTRY_POINT = "main"


class _OnStorage(torch.nn.Module):
    """This module wraps the function as IREE calls it: it takes packed storage, and changes no input."""

    def __init__(self, program: Program, lacking: Collection[str]) -> None:
        super().__init__()
        self.program, self.lacking = program, lacking

    def forward(self, *storages: Tensor) -> tuple[Tensor, ...]:
        signature = self.program.signature
        inputs = [
            from_storage(storage.clone() if spec.mutated else storage, spec)
            for storage, spec in zip(storages, signature.inputs(), strict=True)
        ]
        uses_float32 = self.program.knobs.get("rewrite") == FLOAT32
        if uses_float32:
            inputs = [
                tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
                for tensor in inputs
            ]
        with DecomposingEarly(self.lacking):
            outputs, specs = as_tuple(self.program.function(*inputs)), signature.outputs()
        if len(outputs) != len(specs):
            raise Mismatch(f"returned {len(outputs)} outputs, expected {len(specs)}")
        if uses_float32:
            outputs = tuple(
                output.to(torch_dtype(spec.dtype)) for output, spec in zip(outputs, specs, strict=True)
            )
        for output, spec in zip(outputs, specs, strict=True):
            _check_form(output, spec)
        return tuple(map(to_storage, outputs, specs))


def _check_form(output: Any, spec: TensorSpec) -> None:
    """Raises `Mismatch` unless the output matches its spec, since its bytes are read back as the spec says."""
    if not isinstance(output, Tensor):
        raise Mismatch(f"{spec.name} is a {type(output).__name__}, not a tensor")
    if output.shape != spec.shape:
        raise Mismatch(f"{spec.name} has shape {tuple(output.shape)}, expected {spec.shape}")
    if output.dtype != torch_dtype(spec.dtype):
        raise Mismatch(f"{spec.name} has dtype {output.dtype}, expected torch.{spec.dtype}")


def export_program(program: Program, lacking: Collection[str] = ()) -> str:
    """Returns the program in MLIR's torch dialect.

    Ops stay whole for IREE to lower, except those in `lacking`.
    """
    examples = tuple(
        torch.empty(stored_shape(spec), dtype=torch_dtype(spec.dtype)) for spec in program.signature.inputs()
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.export.export(_OnStorage(program, lacking), examples, strict=False)
            return as_mlir(traced.run_decompositions(decompositions(program.knobs.get("rewrite"), lacking)))
    except (Mismatch, Unsupported):
        raise
    except Exception as error:
        raise CompileError(f"the export to IREE failed: {type(error).__name__}: {error}") from None


def as_mlir(traced: torch.export.ExportedProgram) -> str:
    """Imports an exported torch program into MLIR, and returns the text."""
    from iree.compiler.extras.fx_importer import FxImporter

    for node in traced.graph.nodes:
        respell(node)
    traced.graph.eliminate_dead_code()
    importer = FxImporter()
    importer.import_frozen_program(traced, func_name=ENTRY_POINT)
    return str(importer.module)
