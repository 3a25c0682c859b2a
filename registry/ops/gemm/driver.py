"""Reads the gemm command of MIOpenDriver and BOO."""

from registry.flags import Flag, FlagTable, boolean, one_of, positive, real
from registry.op import Command
from registry.ops.gemm.signature import Gemm, packed_strides

FLAGS = FlagTable(
    Flag("m", "a_h", 256, positive),
    Flag("k", "a_w", 256, positive),
    Flag("n", "b_w", 256, positive),
    Flag("u", "transA", False, boolean),
    Flag("v", "transB", False, boolean),
    Flag("C", "isColMajor", False, boolean),
    Flag("b", "batch_count", 1, positive),
    Flag("A", "alpha", 1.0, real),
    Flag("B", "beta", 0.0, real),
    Flag("F", "forw", 1, one_of(0, 1, 2, 3)),
)


def parse(command: Command) -> Gemm:
    """Returns the case of a `gemm` command."""
    boo = command.dialect == "boo"
    command.given, command.defaults = FLAGS.read(command.tokens, abbreviations=boo), FLAGS.defaults
    command.dialects_differ = command["a_w"] != command["a_h"]
    m, k = (command["a_w"], command["a_h"]) if boo else (command["a_h"], command["a_w"])
    n, column_major = command["b_w"], command["isColMajor"]
    direction = {2: "bwd", 3: "wrw" if boo else "fwd"}.get(command["forw"], "fwd")
    y = packed_strides(m, n, column_major)
    return Gemm(
        direction=direction,
        dtype=command.dtype,
        m=m,
        n=n,
        k=k,
        batch=command["batch_count"],
        alpha=command["alpha"],
        beta=command["beta"] if direction == "fwd" else 0.0,
    ).laid_out(
        a=packed_strides(m, k, column_major != command["transA"]),
        b=packed_strides(k, n, column_major != command["transB"]),
        c=y,
        y=y,
    )
