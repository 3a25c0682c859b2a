"""What tuning gains on IREE, measured again in runs of their own, and what a spec gains in stock `iree-compile`.

The gain depends on the CPU: where IREE's default is already near the core's peak, tuning gains nothing.
"""

import json
import random
import statistics
import subprocess
import time
from pathlib import Path

import iree.runtime as rt
import numpy
import pandas
import torch
from harness import Figures, farm, run_parts
from iree.compiler.extras.fx_importer import FxImporter
from iree.compiler.tools.binaries import find_tool

CONV = "conv -n 2 -c 64 -H 28 -W 28 -k 64 -y 3 -x 3 -p 1 -q 1"
NHWC = "-I NHWC -f NHWC -O NHWC"
CASES = {
    "forward conv, NHWC": (f"{CONV} {NHWC} -F 1", 5),
    "input gradient, NCHW": (f"{CONV} -F 2", 5),
    "input gradient, NHWC": (f"{CONV} {NHWC} -F 2", 5),
    "512-cubed gemm, float32": ("gemm -m 512 -n 512 -k 512", 1.5),
    "512-cubed gemm, float16": ("gemmfp16 -m 512 -n 512 -k 512", 1.5),
    "512-cubed gemm, bfloat16": ("gemmbfp16 -m 512 -n 512 -k 512", 1.5),
}
TOKENS, WIDTH, HIDDEN = 128, 1024, 4096  # GPT-2 medium
ONE_SLOT = ("--device", "cpu", "--workers", 1, "--dialect", "miopen")
STOCK_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
ROUNDS = 41


class FeedForward(torch.nn.Module):
    """A transformer's. farm sees only the sizes of its two products."""

    def forward(self, x, up, up_bias, down, down_bias):
        hidden = torch.nn.functional.layer_norm(x, (WIDTH,)) @ up + up_bias
        return x + torch.nn.functional.gelu(hidden, approximate="tanh") @ down + down_bias


def cases(folder: Path, figures: Figures) -> None:
    (folder / "cases.txt").write_text("".join(f"{command}\n" for command, _ in CASES.values()))
    common = ("cases.txt", "--backend", "iree", *ONE_SLOT)
    seconds, report = farm("tune", *common, "--trials", 20, "--name", "search", cwd=folder)
    print(report)
    figures.note("tuning took", seconds, " s")
    farm("export", "search", "-o", "tuning.json", cwd=folder)
    rows = []
    for index, is_tuned in enumerate((False, True, True, False, False, True)):
        options = ("--tuning-db", "tuning.json") if is_tuned else ("--backend", "eager")
        farm("run", *common, *options, "--min-time", 0.25, "--name", index, cwd=folder)
        run = pandas.read_parquet(folder / "results" / str(index) / "results.parquet")
        rows.append(run.assign(backend="tuned") if is_tuned else run)
    times = pandas.concat(rows).pivot_table("median_us", "line", "backend", "median") / 1e3
    for (name, (_, target)), each in zip(CASES.items(), times.itertuples(), strict=True):
        print(f"{name}: eager {each.eager:.2f} ms, IREE {each.iree:.2f} ms, tuned {each.tuned:.2f} ms")
        figures.at_least("  tuned over default", each.iree / each.tuned, target, "x")
    (ceilings,) = json.loads((folder / "results" / "0" / "run.json").read_text())["ceilings"].values()
    floor = 1e3 * 2 * 512**3 / ceilings["flops_per_s"]["float32"]
    figures.note("the float32 gemm at the highest FLOP/s that this core showed", floor, " ms")


def spec(folder: Path, figures: Figures) -> None:
    products = (f"gemm -m {TOKENS} -k {k} -n {n}\n" for k, n in ((WIDTH, HIDDEN), (HIDDEN, WIDTH)))
    (folder / "products.txt").write_text("".join(products))
    tiles_alone = ("--backend", "iree", "--knob", "iree.data_tiling=false", *ONE_SLOT)
    print(farm("tune", "products.txt", *tiles_alone, "--name", "tiles", cwd=folder)[1])
    farm("export", "tiles", "--format", "iree-spec", "-o", "spec.mlir", cwd=folder)
    torch.manual_seed(0)
    shapes = (TOKENS, WIDTH), (WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, WIDTH), (WIDTH,)
    inputs = tuple(torch.randn(shape) / 40 for shape in shapes)
    importer = FxImporter()
    importer.import_frozen_program(torch.export.export(FeedForward(), inputs), func_name="main")
    (folder / "model.mlir").write_text(str(importer.module))
    builds = {"stock": (), "stock again": (), "spec": ("--iree-codegen-tuning-spec-path=spec.mlir",)}
    calls = {name: compiled(folder, flags, inputs) for name, flags in builds.items()}
    for call in calls.values():
        numpy.testing.assert_allclose(call().to_host(), FeedForward()(*inputs), rtol=1e-3, atol=1e-3)
    samples = {name: [] for name in calls}
    shuffler = random.Random(0)
    for _ in range(ROUNDS):
        for name in shuffler.sample(list(calls), len(calls)):
            calls[name]()
            started = time.perf_counter()
            calls[name]()
            samples[name].append(time.perf_counter() - started)
    stock, again, tuned = (1e3 * statistics.median(each) for each in samples.values())
    print(f"a feed-forward block: stock {stock:.2f} ms, with the spec {tuned:.2f} ms")
    figures.note("  stock over itself", stock / again, "x")
    figures.at_least("  spec over stock", stock / tuned, 1.3, "x")


def compiled(folder: Path, flags: tuple[str, ...], inputs: tuple[torch.Tensor, ...]):
    command = [find_tool("iree-compile"), "model.mlir", *STOCK_FLAGS, *flags]
    binary = subprocess.check_output(command, cwd=folder)
    config = rt.Config("local-sync")
    module = rt.load_vm_module(rt.VmModule.copy_buffer(config.vm_instance, binary), config)
    arrays = [rt.asdevicearray(config.device, each.numpy()) for each in inputs]
    return lambda: module.main(*arrays)


if __name__ == "__main__":
    run_parts(__doc__, cases, spec)
