"""What farm.apply adds to each call that it intercepts.

The winner does just what the default does, on tiny tensors. Most of the added time is PyTorch's conversion of the
arguments to Python and back, which a winner that calls the same op pays twice.
"""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import ROOT, Figures, afresh, run_parts

sys.path[:0] = [str(ROOT)]

SAME_WORK = """
import torch
from registry import implementation

@implementation("conv", name="same", drop_in=True)
def convolution(conv, target):
    geometry = conv.stride, conv.padding, conv.dilation, False, conv.output_padding, 1
    if conv.direction == "fwd":
        return lambda x, w: torch._convolution(x, w, None, *geometry, False, False, True, False)
    x, backward = torch.ones(conv.x_shape), torch.ops.aten.convolution_backward.default
    return lambda dy, w: backward(dy, x, w, None, *geometry, (True, False, False))[0]

@implementation("aten::", name="same", drop_in=True)
def call(case, target):
    return getattr(torch, case.op[6:], None) or getattr(torch.nn.functional, case.op[6:])
"""


def added_microseconds(folder: Path) -> dict[str, float]:
    """Each winner does just what the default does, on tiny tensors, so the difference is apply's alone."""
    import torch
    from torch.nn import functional

    import farm
    from registry.ops.aten.calls import describe, map_call
    from tests.databases import entry, write_database

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    aten, ones = torch.ops.aten, torch.ones
    geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1

    def calls(n: int) -> dict[str, tuple[Any, Any, tuple[Any, ...]]]:
        x, w, a, q = ones(1, 2, n, n), ones(2, 2, 1, 1), ones(n, 4), ones(1, 1, n, 8)
        backward, attention = aten.convolution_backward.default, aten.scaled_dot_product_attention.default
        return {
            "convolution": (torch.convolution, aten.convolution.default, (x, w, None, *geometry)),
            "mm": (torch.mm, aten.mm.default, (a, ones(4, 4))),
            "addmm": (torch.addmm, aten.addmm.default, (ones(4), a, ones(4, 4))),
            "attention": (functional.scaled_dot_product_attention, attention, (q, q + 1, q + 2)),
            "convolution backward": (
                backward,
                backward,
                (x + 1, x, w, None, *geometry, [True, False, False]),
            ),
        }

    def added(applied: Any, function: Any, arguments: tuple[Any, ...]) -> float:
        def microseconds() -> float:
            function(*arguments)
            started = time.perf_counter()
            for _ in range(50):
                function(*arguments)
            return (time.perf_counter() - started) / 50 * 1e6

        plain, within = [], []
        for _ in range(100):
            plain.append(microseconds())
            with applied:
                within.append(microseconds())
        return statistics.quantiles(within)[0] - statistics.quantiles(plain)[0]

    (folder / "same.py").write_text(SAME_WORK)
    cases = [
        map_call(*describe(overload, arguments, {})).cases[0] for _, overload, arguments in calls(3).values()
    ]
    database = write_database(
        folder / "same.json",
        *(entry(each.command(), implementation="same", default_us=1000.0) for each in cases),
    )
    applied = farm.apply(database, plugin=folder / "same.py")
    found = {"an op without winners": added(applied, torch.relu, (ones(4),))}
    for outcome, size in (("miss", 5), ("hit", 3)):
        for name, (function, _, arguments) in calls(size).items():
            hits = applied.hits
            found[f"{name}, {outcome}"] = added(applied, function, arguments)
            assert (applied.hits > hits) == (outcome == "hit")
    return found


def overhead(folder: Path, figures: Figures) -> None:
    """Checks that no call costs more than the least that apply asks a winner of its op to save."""
    from farm.apply_runtime.hook_costs import hit_cost_us

    overloads = {"attention": "scaled_dot_product_attention", "convolution backward": "convolution_backward"}
    for name, microseconds in afresh(added_microseconds, folder).items():
        op, _, outcome = name.partition(", ")
        bound_us = hit_cost_us(overloads.get(op, op)) if outcome else 1
        figures.at_most(f"added per call: {name}", microseconds, bound_us, " us")


if __name__ == "__main__":
    run_parts(__doc__, overhead)
