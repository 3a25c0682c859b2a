"""farm on one slot against the usual serial script: how much sooner it is done, and how near the truth.

The truth is a long run, half before and half after the two contenders, so that drift favours neither.

For each case, the script computes a full float64 reference and times 100 calls. A distance is the median over the
cases. The long run is farm's own, so the script that has farm's allocator settings is the fairer peer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas
from harness import ROOT, Figures, environment, farm

SHORT_RUNS = 3
LONG_HALF = ("--min-samples", 40, "--max-samples", 40, "--max-time", 0)


def serial_baseline(
    listed: Path, *options: object, timeout: float | None = None
) -> tuple[float, pandas.Series]:
    command = [sys.executable, ROOT / "benchmarks" / "serial_baseline.py", listed, *options]
    started = time.perf_counter()
    output = subprocess.check_output(list(map(str, command)), env=environment(), timeout=timeout)
    return time.perf_counter() - started, pandas.Series(json.loads(output))


def seconds_in_calls(rows: pandas.DataFrame) -> float:
    """Adds up the first calls and the checked calls. A call that only warms the caches counts as time outside."""
    return float((rows.build_s + rows.checked_calls * rows.loops * rows.median_us / 1e6).sum())


def share_between_calls(rows: pandas.DataFrame) -> float:
    """Leaves out the start and the end of the run, which do not grow with the number of cases."""
    rows = rows.sort_values("finished_at")
    seconds = (rows.finished_at.iloc[-1] - rows.finished_at.iloc[0]).total_seconds()
    return 1 - seconds_in_calls(rows.iloc[1:]) / seconds


def main(listed: Path, max_batch: int, folder: Path) -> None:
    def run(name: str, *options: object) -> tuple[float, pandas.DataFrame]:
        placement = ("--device", "cpu", "--workers", 1, "--max-batch", max_batch)
        seconds, _ = farm("run", listed, "--name", name, *placement, *options, cwd=folder)
        return seconds, pandas.read_parquet(folder / "results" / name / "results.parquet").set_index("key")

    _, before = run("long-before", *LONG_HALF)
    short = [run("short-0")]
    baseline_seconds, baseline = serial_baseline(listed, "--max-batch", max_batch)
    short.append(run("short-1"))
    fair_seconds, fair = serial_baseline(listed, "--max-batch", max_batch, "--keep-memory")
    short += [run(f"short-{index}") for index in range(2, SHORT_RUNS)]
    _, after = run("long-after", *LONG_HALF)
    truth = before.samples_us.combine(after.samples_us, lambda a, b: pandas.Series([*a, *b]).median())

    def distance(medians: pandas.Series) -> float:
        return 100 * float((medians / truth - 1).abs().median())

    farm_seconds = pandas.Series([seconds for seconds, _ in short]).median()
    farm_distance = pandas.Series([distance(rows.median_us) for _, rows in short]).median()
    with Figures() as figures:
        figures.note("cases", len(truth))
        figures.note("serial baseline", baseline_seconds, " s")
        figures.note(f"farm, median of {SHORT_RUNS} runs", farm_seconds, " s")
        figures.at_least("speed-up", baseline_seconds / farm_seconds, 10, "x")
        figures.note("over the script with farm's allocator settings", fair_seconds / farm_seconds, "x")
        outside = pandas.Series([1 - seconds_in_calls(rows) / seconds for seconds, rows in short]).median()
        figures.at_most("share of farm's time outside the kernels' calls", 100 * outside, 25, "%")
        between = pandas.Series([share_between_calls(rows) for _, rows in short]).median()
        figures.note("the same from the first result to the last", 100 * between, "%")
        reasons = pandas.concat([rows.stop_reason for _, rows in short]).value_counts() / SHORT_RUNS
        for reason, count in reasons.items():
            figures.note(f"cases that stopped as {reason}", count)
        figures.note("that script's median distance from the long run", distance(fair), "%")
        figures.note("baseline's median distance from the long run", distance(baseline), "%")
        figures.note("farm's median distance from the long run", farm_distance, "%")
        figures.at_most("difference", farm_distance - distance(baseline), 1, " points")
        halves = 100 * float((before.median_us / after.median_us - 1).abs().median())
        figures.note("distance between the halves of the long run", halves, "%")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="convolutions, such as MIOpen's Resnet50_v1_FP32_BS128.txt")
    parser.add_argument("--max-batch", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.list.resolve(), options.max_batch, Path(scratch))
