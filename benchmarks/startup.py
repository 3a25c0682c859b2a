"""How soon farm answers and gives its first result."""

import statistics
import tempfile
import time
from pathlib import Path

from harness import ROOT, Figures, farm, rows_of

WORKLOADS = sorted((ROOT / "workloads").glob("*.txt"))

with tempfile.TemporaryDirectory() as scratch, Figures() as figures:
    folder = Path(scratch)
    for arguments in (["--help"], ["parse", *WORKLOADS]):
        seconds = statistics.median(farm(*arguments, cwd=folder)[0] for _ in range(7))
        figures.at_most(f"farm {arguments[0]}", seconds, 0.5, " s")

    def run(name: str) -> tuple[float, float]:
        started = time.time()
        total = farm("run", *WORKLOADS, "--name", name, cwd=folder)[0]
        return rows_of(folder, name).finished_at.min().timestamp() - started, total

    rounds = [run(f"run-{number}") for number in range(3)]
    first, total = map(statistics.median, zip(*rounds, strict=True))
    figures.note("first result", first, " s")
    figures.at_most("the shipped cases", total, 60, " s")
    figures.at_most("rows that are not ok", (rows_of(folder, "run-0").status != "ok").sum(), 0)
