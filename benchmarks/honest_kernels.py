"""Whether hard values and guard zones accuse a right kernel, on the shipped and the model workloads.

STEP=N takes every Nth case of the models.
"""

import json
import os
from collections import Counter
from pathlib import Path

from harness import Figures, farm, listed, run_parts

import farm as api

WORKLOADS = Path(__file__).resolve().parent.parent / "workloads"
BRIEFLY = ("--min-samples", 1, "--min-time", 0, "--max-time", 0, "--format", "json")
STEP = int(os.environ.get("STEP", 1))

# A product gets PyTorch's kernels without oneDNN, which sum in another order. Any other op gets its reference, rounded.
PLUGIN = """
import torch
from registry import Unsupported, implementation, ops
from registry.catalog import op_named
from registry.implementations import implementations

def build(case, target):
    if case.multiplies and case.dtype == "float32":
        own = next(entry for entry in implementations(case.op, target) if entry.is_built_in and not entry.drop_in)
        function = own.build(case, target)

        def without_onednn(*inputs):
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):
                return function(*inputs)

        return without_onednn
    if case.flops() > 2e9 or any(spec.mutated for spec in case.inputs()):
        raise Unsupported("its reference is too slow to serve as a kernel, or would not update its inputs")

    def rounded(*inputs):
        wide = [x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True) for x in inputs]
        answer = op_named(case.op).reference(case, *wide)
        pairs = zip(case.outputs(), answer if isinstance(answer, tuple | list) else [answer])
        return tuple(spec.arrange(output.to(getattr(torch, spec.dtype))) for spec, output in pairs)

    return rounded

for op in ops():
    implementation(op.name, name="honest")(build)
"""


def count_mismatches(folder: Path, figures: Figures, what: str, *arguments: object) -> None:
    printed = farm("run", *arguments, *BRIEFLY, cwd=folder, allowed=(0, 1))[1]
    rows = [json.loads(line) for line in printed.splitlines()]
    for row in rows:
        if row["status"] not in ("ok", "unsupported"):
            print(f"  {row['command'][:150]}: {row['status']}: {row['message'][:400]}")
    print(dict(Counter(row["status"] for row in rows)))
    checked = sum(row["values"] == "hard" for row in rows)
    figures.at_least(f"{what}, checked on hard values", checked, len(rows) // 2)
    figures.at_most(f"{what}, refused", sum(row["status"] == "mismatch" for row in rows), 0)


def with_plugin(folder: Path) -> tuple[str, ...]:
    (folder / "honest.py").write_text(PLUGIN)
    return "--plugin", "honest.py", "--implementation", "honest"


def shipped(folder: Path, figures: Figures) -> None:
    lists = [*WORKLOADS.glob("*.txt"), *WORKLOADS.glob("llm/*.txt")]
    count_mismatches(folder, figures, "shipped cases", *lists, "--max-batch", 2, *with_plugin(folder))


def models(folder: Path, figures: Figures) -> None:
    cases = api.parse(sorted(WORKLOADS.glob("models/*.txt")), max_batch=1).cases[::STEP]
    commands = listed(folder, [case.command for case in cases])
    count_mismatches(folder, figures, "models' cases", commands, *with_plugin(folder))


def compilers(folder: Path, figures: Figures) -> None:
    for backend in ("iree", "inductor"):
        arguments = (*WORKLOADS.glob("*.txt"), "--max-batch", 2, "--backend", backend)
        count_mismatches(folder, figures, f"shipped cases on {backend}", *arguments)


if __name__ == "__main__":
    run_parts(__doc__, shipped, models, compilers)
