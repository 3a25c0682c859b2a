"""2,000 cases, 2% of them faulty, while nodes are killed and added and the coordinator is killed three times."""

import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas
from harness import ROOT, Figures, command, environment

sys.path.insert(0, str(ROOT))

import farm
from tests.command_line import QUICK
from tests.faults import PLUGIN, gemm, healthy, kinds, write_list
from tests.local_cluster import local_cluster

CASES, FAULTY = 2000, 40
FAULTS = {
    kinds.SEGFAULT: "crash",
    kinds.SILENT_EXIT: "crash",
    kinds.NATIVE_HANG: "timeout",
    kinds.EXCEPTION: "error",
    kinds.MEMORY_HOG: "out_of_memory",
    kinds.WRONG: "mismatch",
}
EVENTS = {200: "node", 450: "coordinator", 700: "node", 950: "coordinator", 1200: "node", 1500: "coordinator"}


def planted(rng: random.Random) -> dict[str, str]:
    """Each line with its due status. Sizes set the order of running, so the faults are spread over the run."""
    sizes = rng.sample(range(1, CASES // 10), FAULTY)
    lines = {gemm(fault, m): FAULTS[fault] for m, fault in zip(sizes, itertools.cycle(FAULTS))}
    return lines | dict.fromkeys(healthy(CASES - len(lines)), "ok")


def rows_so_far(run: Path) -> int:
    return len(farm.load(run)) if (run / "run.json").exists() else 0


def main(folder: Path) -> None:
    rng = random.Random(0)
    due, run = planted(rng), folder / "results" / "chaos"
    os.environ.update(environment(FAULT_FOLDER=str(folder)))
    with local_cluster() as cluster, (folder / "log").open("w") as log:
        cluster.add_node(), cluster.add_node()
        limits = (
            "--build-timeout",
            15,
            "--memory-limit",
            1,
        )  # on a busy machine, filling a GiB takes seconds
        options = ("--address", cluster.address, "--plugin", PLUGIN, *limits, *QUICK)
        arguments = command("run", write_list(folder, due), "--name", "chaos", "--resume", *options)

        def start() -> subprocess.Popen:
            return subprocess.Popen(
                arguments, cwd=folder, env=environment(**cluster.env), stdout=log, stderr=log
            )

        coordinator = start()
        for rows, victim in EVENTS.items():
            while rows_so_far(run) < rows and coordinator.poll() is None:
                time.sleep(1)
            if coordinator.poll() is not None:
                sys.exit(f"the run ended before {rows} rows:\n{(folder / 'log').read_text()[-3000:]}")
            print(f"killing a {victim} at {rows_so_far(run)} rows", flush=True)
            if victim == "node":
                cluster.kill_node(rng.choice(cluster.nodes))
                cluster.add_node()
            else:
                coordinator.kill()
                coordinator.wait()
                coordinator = start()
        coordinator.wait()

    rows = pandas.read_parquet(run / "results.parquet")
    expected = pandas.Series(list(due.values()), index=range(1, CASES + 1))
    wrong = rows[rows.status != rows.line.map(expected)]
    for row in wrong.itertuples():
        print(f"{row.status}, not {expected[row.line]}: {row.command}\n{row.message}")
    with Figures() as figures:
        figures.note("cases that failed", (rows.status != "ok").sum())
        figures.at_most("lost", len(expected.index.difference(rows.line)), 0)
        figures.at_most("duplicated", rows.line.duplicated().sum(), 0)
        figures.at_most("wrongly blamed or cleared", len(wrong), 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
