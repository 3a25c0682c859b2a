"""A new op, with a command of its own.

echo 'MIOpenDriver cumsumfp16 --rows 64 --length 4096' | farm run - --plugin examples/cumsum_op.py
"""

from dataclasses import dataclass

from registry import Flag, FlagTable, Op, Signature, TensorSpec, implementation, register_op
from registry.flags import positive

COMMANDS = {"cumsum": "float32", "cumsumfp16": "float16"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Cumsum(Signature):
    op: str = "cumsum"
    rows: int
    length: int

    def command(self):
        name = next(name for name, dtype in COMMANDS.items() if dtype == self.dtype)
        return f"MIOpenDriver {name} --rows {self.rows} --length {self.length}"

    def inputs(self):
        return (TensorSpec("x", (self.rows, self.length), self.dtype),)

    def outputs(self):
        return (TensorSpec("y", (self.rows, self.length), self.dtype, reduction=self.length),)

    def flops(self):
        return self.rows * self.length


def parse(command):
    return [Cumsum(direction="fwd", dtype=command.dtype, rows=command["rows"], length=command["length"])]


register_op(
    Op(
        name="cumsum",
        summary="Running sums along rows",
        commands=COMMANDS,
        directions=("fwd",),
        flags=FlagTable(Flag("r", "rows", 1, positive), Flag("l", "length", 1024, positive)),
        parse=parse,
        reference=lambda signature, x: x.cumsum(1),
        examples=("cumsum -r 3 -l 5", "cumsumfp16 -l 100"),
    )
)


@implementation("cumsum", name="torch")
def build(signature, target):
    return lambda x: x.float().cumsum(1).to(x.dtype)
