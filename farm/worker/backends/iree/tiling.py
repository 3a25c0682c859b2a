"""Turns the tile knobs into an entry of a tuning spec, for the product or convolution in a program."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from farm.worker.backends.iree.compiler import iree_compile
from farm.worker.backends.iree.knobs import DEFAULT, TILE_KNOBS
from farm.worker.backends.iree.spec import Entry
from registry import Unsupported

_CONFIGURE = ("--compile-to=executable-configurations", "--mlir-print-local-scope")
# A matcher sees an op as this pass does. Earlier and later forms differ, and would silently match nothing.
_SHOW_MATCHED_FORM = "--mlir-print-ir-before=iree-codegen-materialize-user-configs"
_DUMP_HEADER = re.compile(r"^// -----// IR Dump .*$", re.MULTILINE)
_LEVEL = re.compile(r"(\w+) = \[([\d, ]*)\]")
_PIPELINE = re.compile(r"#iree_cpu\.pipeline<(\w+)>")

Levels = dict[str, list[int]]


def sets_tiles(knobs: Mapping[str, Any]) -> bool:
    return any(knobs.get(name, DEFAULT) != DEFAULT for name in TILE_KNOBS)


def entry_for(mlir: str, flags: Sequence[str], knobs: Mapping[str, Any]) -> Entry:
    """Starts from the tiles that IREE would choose, and replaces those that a knob sets."""
    done = iree_compile(mlir, [*flags, *_CONFIGURE, _SHOW_MATCHED_FORM])
    with ir.Context():
        configured = ir.Module.parse(done.stdout)
        dumps = [ir.Module.parse(text) for text in _DUMP_HEADER.split(done.stderr)[1:]]
        matched = {name: op for dump in dumps for name, op in _roots(dump)}
        roots = [(name, op) for name, op in _roots(configured) if name in matched]
        if not roots:
            raise Unsupported("IREE compiles this case into no product or convolution that has tiles")
        name, root = max(roots, key=lambda each: sum(len(operand.type.shape) for operand in each[1].operands))
        return Entry(_matcher(matched[name]), _compilation_info(root, knobs))


def applies(entry: Entry, mlir: str, flags: Sequence[str]) -> bool:
    """Whether a compilation with these flags, which name a spec, gives some op the entry's tiles."""
    return entry.tiles in iree_compile(mlir, [*flags, *_CONFIGURE]).stdout


def _roots(module: Any) -> Iterator[tuple[str, Any]]:
    """Each product and convolution, with the name of its dispatch."""
    pending = [module.operation]
    while pending:
        op = pending.pop()
        if op.name.startswith("linalg.") and (linalg.isa_contraction_op(op) or linalg.isa_convolution_op(op)):
            if op.parent.name == "func.func" and op.results:
                yield op.parent.attributes["sym_name"].value, op
        else:
            pending += [each.operation for region in op.regions for block in region for each in block]


def _matcher(op: Any) -> str:
    """The op by itself in a block, whose arguments are its operands."""
    with op.location:
        holder = ir.Operation.create("builtin.module", regions=1)
        block = holder.regions[0].blocks.append(*(operand.type for operand in op.operands))
        with ir.InsertionPoint(block):
            copy = op.clone()
        for index, argument in enumerate(block.arguments):
            copy.operands[index] = argument
        text = holder.get_asm(use_local_scope=True, assume_verified=True, print_generic_op_form=True)
    return "\n".join(text.strip().splitlines()[1:-1])


def _compilation_info(op: Any, knobs: Mapping[str, Any]) -> str:
    if "lowering_config" not in op.attributes:
        raise Unsupported("IREE does not tile this case's main op")
    config = str(op.attributes["lowering_config"])
    levels = {name: [int(size) for size in sizes.split(",")] for name, sizes in _LEVEL.findall(config)}
    (pipeline,) = _PIPELINE.findall(str(op.parent.attributes["translation_info"]))
    sizes = _loop_sizes(op)
    is_product = linalg.isa_contraction_op(op)
    across, summed = _tiled_loops(op)

    def replace(level: str, knob: str, chosen_loops: Sequence[int]) -> None:
        if knobs[knob] == DEFAULT:
            return
        tiles = levels.setdefault(level, [0] * len(sizes))
        wanted = [int(size) for size in str(knobs[knob]).split("x")]
        for loop, size in zip(reversed(chosen_loops), reversed(wanted), strict=False):
            # Only a product's last, partial tile can be peeled off.
            tiles[loop] = min(size, sizes[loop]) if is_product else _largest_divisor(sizes[loop], size)

    replace("vector_common_parallel", "tile", across)
    replace("distribution", "block", across)
    replace("vector_reduction", "unroll", summed)
    _fit_blocks(levels, sizes, across)
    tiles = ", ".join(f"{level} = {levels[level]}" for level in sorted(levels))
    options = ", {enable_loop_peeling}" if is_product else ""
    return (
        f"#iree_codegen.compilation_info<lowering_config = #iree_cpu.lowering_config<{tiles}>, "
        f"translation_info = #iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<{pipeline}>{options}>>"
    )


def _tiled_loops(op: Any) -> tuple[list[int], list[int]]:
    """The loops over the rows and the columns of a tile, and the one that sums. Any of them may be absent."""

    def innermost(loops: Iterable[int]) -> list[int]:
        return list(loops)[-1:]

    if linalg.isa_contraction_op(op):
        loops = linalg.infer_contraction_dimensions(op)
        return sorted(innermost(loops.m) + innermost(loops.n)), innermost(loops.k)
    loops = linalg.infer_convolution_dimensions(op)
    channels = innermost(loops.output_channel) or innermost(loops.depth)
    return innermost(loops.output_image) + channels, innermost(loops.input_channel)


def _fit_blocks(levels: Levels, sizes: Sequence[int], loops: Sequence[int]) -> None:
    """Rounds a block to whole tiles, so that only the last block has a partial one."""
    blocks, tiles = levels.get("distribution"), levels.get("vector_common_parallel")
    for loop in loops if blocks and tiles else ():
        if blocks[loop] and tiles[loop]:
            blocks[loop] = min(-(-blocks[loop] // tiles[loop]) * tiles[loop], sizes[loop])


def _loop_sizes(op: Any) -> list[int]:
    maps = [each.value for each in linalg.get_indexing_maps(op)]
    sizes = [1] * maps[0].n_dims
    for indexing, operand in zip(maps, op.operands, strict=True):
        for index, size in zip(indexing.results, operand.type.shape, strict=True):
            if isinstance(index, ir.AffineDimExpr):
                sizes[index.position] = size
    return sizes


def _largest_divisor(number: int, limit: int) -> int:
    return next(size for size in range(min(number, limit), 0, -1) if number % size == 0)
