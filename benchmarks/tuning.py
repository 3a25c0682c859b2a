"""How close a search comes to trying everything, and how often identical candidates seem to win."""

import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from harness import ROOT, Figures, afresh, farm, run_parts

sys.path.insert(0, str(ROOT))

CASE = "MIOpenDriver gemmbfp16 -m 512 -n 512 -k 512"
SPACE = ("--backend", "iree", "--knob", "iree.data_tiling=false")
SEEDS = 3
ONE_SLOT = ("--device", "cpu", "--workers", 1)
TWINS = """
import torch
from registry import implementation

@implementation("gemm", name="twin", space={"copy": range(16)})
def build(gemm, target, copy):
    return lambda a, b: torch.mm(a, b)
"""


def tuned(folder: Path, name: str, *options: object) -> tuple[float, Any, list[Any]]:
    """The seconds that it took with an empty cache, the stored run and its outcomes."""
    from farm.analysis.tuning.outcomes import outcomes
    from farm.store.runs.reading import find_run

    seconds, _ = farm(
        "tune", "list.txt", "--name", name, "--cache", f"{name}-cache", *ONE_SLOT, *options, cwd=folder
    )
    run = find_run(name, folder / "results")
    return seconds, run, outcomes(run)


def times_against_the_first(command: str, candidates: list[Any], cache: Path) -> list[float]:
    """Times the exhaustive run's binaries in turns, with a loop that shares no code with the tuner's."""
    import torch

    from farm.kernels.building import cached_kernel, recipe_for
    from farm.kernels.devices.cpu.device import host_target
    from farm.kernels.input_values import Inputs
    from farm.store.cache.folder import Cache
    from registry import parse_command

    torch.set_num_threads(1)
    (case,) = parse_command(command)
    inputs, kernels = Inputs(case, torch.device("cpu"), 0).tensors, []
    for each in candidates:
        kernels.append(cached_kernel(recipe_for(case, each, host_target(), 1), Cache(cache)))
    samples: list[list[float]] = [[] for _ in kernels]
    for _ in range(10):
        calls = [kernel.bind(inputs) for kernel in kernels]  # new buffers, so that none keeps a lucky address
        for _ in range(10):
            for index in random.sample(range(len(calls)), len(calls)):
                calls[index]()
                started = time.perf_counter()
                calls[index]()
                samples[index].append(time.perf_counter() - started)
    return [statistics.median(a / b for a, b in zip(each, samples[0], strict=True)) for each in samples]


def search(folder: Path, figures: Figures) -> None:
    from farm.analysis.tuning.search_log import search_logs

    (folder / "list.txt").write_text(CASE)
    whole_seconds, run, (whole,) = tuned(folder, "whole", *SPACE, "--trials", 100_000)
    (history,) = search_logs(run.rows().to_pylist()).values()
    searches = [tuned(folder, f"seed{seed}", *SPACE, "--seed", seed) for seed in range(SEEDS)]
    winners = [found.winner for _, _, (found,) in searches]
    candidates = list(dict.fromkeys([whole.winner, *history.ranking()[:4], *winners, whole.default]))
    processes = [
        afresh(times_against_the_first, whole.command, candidates, folder / "whole-cache") for _ in range(3)
    ]
    times = dict(zip(candidates, map(statistics.median, zip(*processes, strict=True)), strict=True))
    best = min(times.values())

    figures.at_least("configs in the space", whole.trials.total + 1, 64)
    figures.note("exhaustive search", whole_seconds, " s")
    figures.note("the default over the best", times[whole.default] / best, "x")
    for seed, (seconds, _, (found,)) in enumerate(searches):
        figures.note(f"seed {seed}: candidates tried for {found.winner}", found.trials.total)
        figures.at_most(
            f"seed {seed}: slower than the best by", 100 * (times[found.winner] / best - 1), 3, "%"
        )
        figures.at_most(
            f"seed {seed}: share of the exhaustive time", 100 * seconds / whole_seconds, 100 / 3, "%"
        )


def identical(folder: Path, figures: Figures) -> None:
    sizes = random.Random(0)
    lines = {
        "MIOpenDriver gemm -m {} -n {} -k {}".format(*(sizes.randrange(8, 256) for _ in "mnk"))
        for _ in range(100)
    }
    (folder / "list.txt").write_text("\n".join(sorted(lines)))
    (folder / "twins.py").write_text(TWINS)
    _, _, found = tuned(folder, "twins", "--plugin", "twins.py", "--implementation", "twin")
    figures.note("cases, each with 16 identical candidates", sum(each.trials.ok == 15 for each in found))
    figures.note(
        "cases in which one seemed faster during the search", sum(bool(each.challenger) for each in found)
    )
    figures.at_most("cases reported as a win", 100 * statistics.mean(each.is_win for each in found), 5, "%")


if __name__ == "__main__":
    run_parts(__doc__, search, identical)
