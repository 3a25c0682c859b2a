"""Comparing and reporting 50,000 cases, and starting a night after a year. The times in these runs are made up."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import ROOT, Figures, farm

sys.path.insert(0, str(ROOT))
from tests.browser import chromium, load, watched_page
from tests.simulated_nights import Machine, gemms
from tests.synthetic_runs import row, write_run

CASES, REPEATS, SAMPLES, SLOWED = 50_000, 3, 30, 500
NIGHTLY_CASES, NIGHTS = 2_000, 365


def write_large_run(folder: Path, seed: int, slowed: int) -> None:
    case, noise = np.repeat(np.arange(CASES), REPEATS), np.random.default_rng(seed)
    sizes = np.random.default_rng(0).lognormal(6, 1.5, CASES)
    medians = sizes[case] * noise.lognormal(0, 0.01, len(case)) * np.where(case < slowed, 1.3, 1)
    samples = medians[:, None] * noise.lognormal(0, 0.03, (len(case), SAMPLES))
    columns = {
        "key": [f"{each:016x}" for each in case],
        "command": [
            f"MIOpenDriver conv -n 8 -c {each} -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1" for each in case
        ],
        "line": case + 1,
        "position": case,
        "repeat": np.arange(len(case)) % REPEATS,
        "job": np.arange(len(case)).astype(str),
        "median_us": medians,
        "min_us": samples.min(axis=1),
        "samples_us": pa.FixedSizeListArray.from_arrays(samples.ravel(), SAMPLES),
        "flops": (sizes * np.random.default_rng(3).uniform(1e4, 9e4, CASES))[case],
        "bytes": (sizes * np.random.default_rng(4).uniform(1e2, 9e3, CASES))[case],
    }
    file = write_run(folder, [row("template", 1.0)], settings={"repeats": REPEATS}) / "results.parquet"
    table = pq.read_table(file).take(np.zeros(len(case), int))
    for name, values in columns.items():
        field = table.schema.field(name)
        table = table.set_column(table.column_names.index(name), field, pa.array(values).cast(field.type))
    pq.write_table(table, file, compression="zstd")


def night_seconds(machine: Machine) -> float:
    """All that a night does but measure: reading the history, judging, and writing the report."""
    started = time.perf_counter()
    machine.night(outputs=True)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch, Figures() as figures:
    folder = Path(scratch)
    write_large_run(folder / "base", 1, 0)
    write_large_run(folder / "new", 2, SLOWED)
    seconds, output = farm("compare", "base", "new", "--format", "json", cwd=folder, allowed=(1,))
    figures.at_most(f"comparing two runs of {CASES:,} cases", seconds, 10, " s")
    figures.note(f"regressions named, of {SLOWED} planted", output.count('"verdict": "regressed"'))
    figures.note("writing their report", farm("report", "new", "--base", "base", cwd=folder)[0], " s")
    file = folder / "new" / "report.html"
    figures.note("its size", file.stat().st_size / 1e6, " MB")
    with chromium() as browser, watched_page(browser, file) as page:
        started = time.perf_counter()
        load(page, file)
        figures.at_most("opening it, with every chart drawn", time.perf_counter() - started, 5, " s")
        started = time.perf_counter()
        page.fill("#search", "conv -c 49999")
        page.get_by_text("1 to 1 of 1").wait_for()
        figures.note("its first search", time.perf_counter() - started, " s")

    machine = Machine(folder, gemms(NIGHTLY_CASES))
    machine.night(outputs=True)
    young = night_seconds(machine)
    latest = max(machine.results.glob("nightly-history/*/*.parquet"))
    for number in range(3, NIGHTS + 1):
        os.link(latest, latest.with_name(f"{number:06d}.parquet"))
        (machine.results / f"earlier-{number}").mkdir()
    figures.note(f"the second night of {NIGHTLY_CASES:,} cases, without the measuring", young, " s")
    figures.at_most(f"what {NIGHTS} nights of history add to that", night_seconds(machine) - young, 3, " s")
