"""What farm.apply gains on ResNet-50 inference, and what it adds to each call.

On a CPU with native float16, ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 gives the figures of one without.
"""

import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import ROOT, Figures, afresh, run_parts
from harness import farm as run_farm

sys.path[:0] = [str(ROOT), str(ROOT / "examples" / "models")]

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


def resnet(dtype: str, batch: int) -> tuple[Any, Any]:
    import torch
    from resnet50 import resnet50

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, (images,) = resnet50(batch)
    return model.eval().to(getattr(torch, dtype)), images.to(getattr(torch, dtype))


def capture(file: Path, dtype: str, batch: int) -> bool:
    """Also says whether oneDNN has float16 kernels here."""
    import torch

    import farm

    farm.capture(*resnet(dtype, batch), backward=False).write(file)
    return torch.ops.mkldnn._is_mkldnn_fp16_supported()


def passes(database: Path, rounds: int, dtype: str, batch: int) -> dict[str, float]:
    import contextlib

    import torch

    import farm

    model, images = resnet(dtype, batch)
    applied = farm.apply(database)
    ways = {"default": contextlib.nullcontext(), "control": contextlib.nullcontext(), "applied": applied}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    outputs = {}
    with torch.inference_mode():
        for _ in range(1 + rounds):
            for name in random.sample(list(ways), len(ways)):
                with ways[name]:
                    started = time.perf_counter()
                    outputs[name] = model(images).double()
                    seconds[name].append(time.perf_counter() - started)
    default = seconds["default"][1:]
    ratios = {name: [a / b for a, b in zip(default, each[1:], strict=True)] for name, each in seconds.items()}
    return {
        **{f"{name} ms": 1e3 * statistics.median(each[1:]) for name, each in seconds.items()},
        **{name: statistics.median(each) for name, each in ratios.items()},
        "error": float((outputs["applied"] - outputs["default"]).norm() / outputs["default"].norm()),
        "hits": applied.hits / (1 + rounds),
        "unused": len(applied.unused),
    }


def whole_loop(folder: Path, figures: Figures, dtype: str, batch: int) -> None:
    run = f"{dtype}-{batch}"
    listing, database = folder / f"{run}.txt", folder / f"{run}.json"
    has_float16 = afresh(capture, listing, dtype, batch)
    seconds, report = run_farm("tune", listing, "--name", run, "--device", "cpu", "--workers", 1, cwd=folder)
    run_farm("export", run, "-o", database, cwd=folder)
    print(report, file=sys.stderr)
    is_slow = dtype == "float16" and not has_float16
    name = f"batch {batch}, {dtype}" + (
        f" {'with' if has_float16 else 'without'} native kernels" if dtype == "float16" else ""
    )
    found = [afresh(passes, database, 2 if is_slow else 100 // batch, dtype, batch) for _ in range(3)]
    figures.note(f"{name}: tuning", seconds, " s")
    for label, key in (("default", "default ms"), ("with apply", "applied ms")):
        figures.note(f"{name}: {label}", statistics.median(each[key] for each in found), " ms")
    figures.note(f"{name}: calls replaced per pass", found[0]["hits"])
    figures.at_most(f"{name}: winners never matched", found[0]["unused"], 0)
    figures.at_most(f"{name}: output error", found[0]["error"], 1e-5 if dtype == "float32" else 1e-2)
    noise = max(max(each["control"], 1 / each["control"]) for each in found)
    figures.note(f"{name}: the default against itself, worst of 3 processes", noise, "x")
    figures.note(
        f"{name}: speed-up, median of 3 processes", statistics.median(each["applied"] for each in found), "x"
    )
    least = min(each["applied"] for each in found)
    figures.at_least(f"{name}: speed-up, least of 3 processes", least, 3.0 if is_slow else noise + 0.01, "x")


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
        folder / "same.json", *(entry(each.command(), implementation="same") for each in cases)
    )
    applied = farm.apply(database, plugin=folder / "same.py")
    found = {"an op without winners": added(applied, torch.relu, (ones(4),))}
    for outcome, size in (("miss", 5), ("hit", 3)):
        for name, (function, _, arguments) in calls(size).items():
            hits = applied.hits
            found[f"{name}, {outcome}"] = added(applied, function, arguments)
            assert (applied.hits > hits) == (outcome == "hit")
    return found


def float32(folder: Path, figures: Figures) -> None:
    whole_loop(folder, figures, "float32", 1)


def float32_batch8(folder: Path, figures: Figures) -> None:
    whole_loop(folder, figures, "float32", 8)


def float16(folder: Path, figures: Figures) -> None:
    whole_loop(folder, figures, "float16", 1)


def overhead(folder: Path, figures: Figures) -> None:
    for name, microseconds in afresh(added_microseconds, folder).items():
        figures.at_most(f"added per call: {name}", microseconds, 5, " us")


if __name__ == "__main__":
    run_parts(__doc__, float32, float32_batch8, float16, overhead)
