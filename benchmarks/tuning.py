"""How close a search comes to trying everything, how often identical candidates seem to win, and what it costs."""

import logging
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
    from farm.store.runs.reading import find_run
    from farm.tuning.outcomes import outcomes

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
    from farm.tuning.run_logs import search_logs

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


def seconds_per_case(folder: Path, results: str, cases: int) -> float:
    """The real search, coordinator and store. The slots answer at once, with times from a formula."""
    from farm.commands.common import load_workload
    from farm.core.config import resolve
    from farm.engine.messages import BatchReply
    from farm.engine.session import open_session
    from farm.store.runs.schema import encode_part
    from farm.tuning.budget import Budget, SearchProgress
    from farm.tuning.whole_search import search_all
    from tests.plain_cluster import PlainCluster, PlantedSlot

    def rows_of(job: Any) -> list[dict[str, Any]]:
        default = {"role": "default", "implementation": "twin", "config": '{"copy": 0}'}
        entrants = [
            {"role": each.role, **each.candidate.columns()} for each in getattr(job.task, "entrants", ())
        ]
        place = {
            "status": "ok",
            "target": "cpu:x",
            "kind": "cpu",
            "environment": "cpu",
            "device": "cpu",
            "threads": 1,
        }
        return [
            job.row() | each | place | {"median_us": time_us, "samples_us": [time_us] * 12}
            for each in entrants or [default]
            for time_us in [50.0 if each["config"] == '{"copy": 7}' else 100.0]
        ]

    class Formula(PlantedSlot):
        def run(self, batch: Any) -> BatchReply:
            rows = [
                row | {"job": job.id + batch.suffix, "batch": batch.number}
                for job in batch.jobs
                for row in rows_of(job)
            ]
            return BatchReply(
                statuses=["ok"] * len(batch.jobs), part=encode_part(rows), seconds=0.01 * len(batch.jobs)
            )

    chance = random.Random(cases)
    sizes = (chance.sample(range(1, 9999), 3) for _ in range(cases))
    (folder / "list.txt").write_text("".join("gemm -m {} -n {} -k {}\n".format(*each) for each in sizes))
    (folder / "twins.py").write_text(TWINS)
    stated = {
        "results": results,
        "plugin": folder / "twins.py",
        "implementation": "twin",
        "each_kind": True,
        "repeats": 2,
    }
    settings, cluster = (
        resolve(None, stated),
        PlainCluster(lambda: Formula(None, target="cpu:x"), resources={"CPU": 4}),
    )
    with load_workload(folder / "list.txt", settings) as (workload, plugins):
        started, budget = time.perf_counter(), Budget(settings)
        with open_session("tune", workload, settings, plugins, connect=cluster.connect) as session:
            search_all(session, workload.cases, budget, SearchProgress(None, budget))
    return (time.perf_counter() - started) / cases


def scaling(folder: Path, figures: Figures) -> None:
    from tests.local_s3 import local_s3

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with local_s3() as bucket:
        for name, results in (("on disk", str(folder)), ("on S3", bucket("runs"))):
            few, many = (afresh(seconds_per_case, folder, results, cases) for cases in (300, 3000))
            figures.note(f"the coordinator's time per case, of 3,000 {name}", 1e3 * many, " ms")
            figures.at_most("over that of 300", many / few, 1.2, "x")


if __name__ == "__main__":
    run_parts(__doc__, search, identical, scaling)
