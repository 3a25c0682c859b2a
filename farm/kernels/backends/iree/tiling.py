"""Applies the tile knobs to the product or convolution in a program.

IREE is stopped once it has chosen tiles, the knobs replace some of them, and it goes on from there.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from farm.kernels.backends.iree.compiler import Finished, iree_compile
from farm.kernels.backends.iree.knobs import DEFAULT
from farm.kernels.backends.iree.spec import Rule
from registry import Unsupported

RESUME_FLAG = "--compile-from=executable-configurations"

_STOP_FLAGS = ("--compile-to=executable-configurations", "--mlir-print-local-scope")
# A spec's matcher sees an op as this pass does. Earlier and later forms differ, and would match nothing.
_SHOW_MATCHED_FORM = "--mlir-print-ir-before=iree-codegen-materialize-user-configs"
_DUMP_HEADER = re.compile(r"^// -----// IR Dump .*$", re.MULTILINE)
_LEVEL = re.compile(r"(\w+) = \[([\d, ]+)\]")
_PIPELINE = re.compile(r"#iree_cpu\.pipeline<\w+>")

Levels = dict[str, list[int]]


@dataclass(frozen=True)
class Tiled:
    """This holds one choice of tiles, both as a module and as a rule."""

    module: str
    """`iree-compile` can resume from this module."""
    entry: Rule
    """This rule states the same choice in a tuning spec."""


def apply_tiles(mlir: str, flags: Sequence[str], knobs: Mapping[str, Any]) -> Tiled:
    """Lets IREE choose tiles, and then replaces those that the knobs set."""
    done = compile_to_configurations(mlir, tuple(flags))
    with ir.Context():
        module = ir.Module.parse(done.stdout)
        roots = {name: op for name, op in _roots(module) if "lowering_config" in op.attributes}
        if not roots:
            raise Unsupported("IREE compiles this case into no product or convolution that has tiles")
        name = next(iter(roots))
        root, function = roots[name], roots[name].parent
        dumps = [ir.Module.parse(text) for text in _DUMP_HEADER.split(done.stderr)[1:] if f"@{name}(" in text]
        matched = [op for dump in dumps for _, op in _roots(dump)] or [root]
        entry = Rule(_matcher(matched[0]), _lowering_config(root, knobs), _translation_info(root))
        # As with a spec, the ops around the root follow its tiles.
        for op in function.regions[0].blocks[0]:
            if "lowering_config" in op.attributes:
                del op.attributes["lowering_config"]
        root.attributes["lowering_config"] = ir.Attribute.parse(entry.lowering_config)
        function.attributes["translation_info"] = ir.Attribute.parse(entry.translation_info)
        return Tiled(str(module), entry)


@functools.lru_cache(maxsize=16)
def compile_to_configurations(mlir: str, flags: tuple[str, ...]) -> Finished:
    """Compiles until every op's tiles are chosen, and leaves the module on standard output.

    The result is cached, because all candidates of a case share it.
    """
    return iree_compile(mlir, [*flags, *_STOP_FLAGS, _SHOW_MATCHED_FORM])


def _roots(module: Any) -> Iterator[tuple[str, Any]]:
    """Yields each product and convolution in order, with the name of its dispatch."""
    pending = [module.operation]
    while pending:
        op = pending.pop(0)
        if not op.name.startswith("linalg."):
            pending += [inner.operation for region in op.regions for block in region for inner in block]
        elif op.parent.name == "func.func" and (
            linalg.isa_contraction_op(op) or linalg.isa_convolution_op(op)
        ):
            yield op.parent.attributes["sym_name"].value, op


def _matcher(op: Any) -> str:
    """Returns the text of a block that holds only this op, with the op's operands as its arguments."""
    with op.location:
        holder = ir.Operation.create("builtin.module", regions=1)
        block = holder.regions[0].blocks.append(*(operand.type for operand in op.operands))
        with ir.InsertionPoint(block):
            copy = op.clone()
        for index, argument in enumerate(block.arguments):
            copy.operands[index] = argument
        text = holder.get_asm(use_local_scope=True, assume_verified=True)
    return "\n".join(text.strip().splitlines()[1:-1])


def _lowering_config(op: Any, knobs: Mapping[str, Any]) -> str:
    config = str(op.attributes["lowering_config"])
    levels = {name: [int(size) for size in sizes.split(",")] for name, sizes in _LEVEL.findall(config)}
    sizes = _loop_sizes(op)
    across, summed = _tiled_loops(op)
    for level, knob, loops in (
        ("vector_common_parallel", "tile", across),
        ("distribution", "block", across),
        ("vector_reduction", "unroll", summed),
    ):
        if knobs[knob] == DEFAULT:
            continue
        tiles = levels.setdefault(level, [0] * len(sizes))
        wanted = [int(size) for size in str(knobs[knob]).split("x")]
        for loop, size in zip(reversed(loops), reversed(wanted), strict=False):
            tiles[loop] = min(size, sizes[loop]) if _can_peel(op) else _largest_divisor(sizes[loop], size)
    _fit_blocks(levels, sizes, across, exactly=not _can_peel(op))
    return f"#iree_cpu.lowering_config<{', '.join(f'{name} = {levels[name]}' for name in sorted(levels))}>"


def _translation_info(op: Any) -> str:
    (pipeline,) = _PIPELINE.findall(str(op.parent.attributes["translation_info"]))
    options = ", {enable_loop_peeling}" if _can_peel(op) else ""
    return f"#iree_codegen.translation_info<pipeline = {pipeline}{options}>"


def _can_peel(op: Any) -> bool:
    """Says whether a last, partial tile can get its own code. Otherwise, tiles must divide their loops."""
    return linalg.isa_contraction_op(op)


def _tiled_loops(op: Any) -> tuple[list[int], list[int]]:
    """Returns the loops over a tile's rows and columns, and the loop that sums. Any of them may be absent."""

    def innermost(loops: Iterable[int]) -> list[int]:
        return list(loops)[-1:]

    if linalg.isa_contraction_op(op):
        loops = linalg.infer_contraction_dimensions(op)
        return sorted(innermost(loops.m) + innermost(loops.n)), innermost(loops.k)
    loops = linalg.infer_convolution_dimensions(op)
    channels = innermost(loops.output_channel) or innermost(loops.depth)
    return innermost(loops.output_image) + channels, innermost(loops.input_channel)


def _fit_blocks(levels: Levels, sizes: Sequence[int], loops: Sequence[int], *, exactly: bool) -> None:
    """Grows each block to whole tiles, and if `exactly` to a divisor of its loop as well."""
    blocks, tiles = levels.get("distribution"), levels.get("vector_common_parallel")
    if not blocks or not tiles:
        return
    for loop in loops:
        if blocks[loop] and tiles[loop]:
            fitting = (
                size
                for size in range(blocks[loop], sizes[loop])
                if size % tiles[loop] == 0 and not (exactly and sizes[loop] % size)
            )
            blocks[loop] = next(fitting, sizes[loop])


def _loop_sizes(op: Any) -> list[int]:
    maps = [attribute.value for attribute in linalg.get_indexing_maps(op)]
    sizes = [1] * maps[0].n_dims
    for indexing, operand in zip(maps, op.operands, strict=True):
        for index, size in zip(indexing.results, operand.type.shape, strict=True):
            if isinstance(index, ir.AffineDimExpr):
                sizes[index.position] = size
    return sizes


def _largest_divisor(number: int, limit: int) -> int:
    return next(size for size in range(min(number, limit), 0, -1) if number % size == 0)
