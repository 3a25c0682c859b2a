"""How soon farm answers, gives its first result, and finishes the shipped workloads."""

import statistics
import tempfile
import time
from pathlib import Path

import pandas
from harness import ROOT, Figures, farm

WORKLOADS = sorted((ROOT / "workloads").glob("*.txt"))

with tempfile.TemporaryDirectory() as scratch, Figures() as figures:
    folder = Path(scratch)
    for arguments in (["--help"], ["parse", *WORKLOADS]):
        seconds = statistics.median(farm(*arguments, cwd=folder)[0] for _ in range(7))
        figures.at_most(f"farm {arguments[0]}", seconds, 0.5, " s")
    firsts, totals = [], []
    for name in "abc":
        started = time.time()
        totals.append(farm("run", *WORKLOADS, "--name", name, cwd=folder)[0])
        rows = pandas.read_parquet(folder / "results" / name / "results.parquet")
        firsts.append(rows.finished_at.min().timestamp() - started)
    figures.at_most("first result", statistics.median(firsts), 7, " s")
    figures.at_most(f"{len(rows)} shipped cases", statistics.median(totals), 60, " s")
    figures.at_most("rows that are not ok", (rows.status != "ok").sum(), 0)
