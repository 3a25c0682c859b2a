"""What a slot costs: time and memory per case, a projection's memory, and the gain and harm of a second slot.

The overhead is all but the timed and warm-up calls of tiny products: dispatch, parsing, inputs, two checks and storing.
"""

import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas
import psutil
from harness import ROOT, Figures, command, environment, farm, rows_of

from farm.measure.sampler import CALIBRATION_SECONDS

SMALL_CASES = 10_000
PROJECTED = (
    "conv -n 32 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1",
    "conv -n 32 -c 256 -H 56 -W 56 -k 64 -y 1 -x 1 -F 2",
    "convbfp16 -n 32 -c 128 -H 56 -W 56 -k 128 -y 3 -x 3 -p 1 -q 1 -F 4",
    "gemm -m 2048 -n 2048 -k 2048",
    "gemmbfp16 -m 4096 -n 4096 -k 1024",
)
_CHECK_ALONE = """
import re, sys, torch
from farm.kernels.devices.cpu.device import HostClock
from farm.measure.checked_call import CheckedCall
from farm.measure.draws import Draws
from farm.kernels.kernel import Kernel
from registry import Target, parse_command
from registry.implementations import select

def status(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

torch.set_num_threads(1)
(case,) = parse_command(sys.argv[1])
function = select(case, Target("cpu", ""))[1]
for _ in range(2):  # the first pass pages in the libraries' code
    open("/proc/self/clear_refs", "w").write("5")
    idle = status("VmRSS")
    checked = CheckedCall(Kernel(function), Draws(case, torch.device("cpu"), 0), HostClock())
    checked.make_first_call()
    checked.time(checked.draws.main)
    assert checked.acceptance.method == "projection"
    del checked
    with_check = status("VmHWM") - idle
open("/proc/self/clear_refs", "w").write("5")
idle = status("VmRSS")
function(*(torch.ones(spec.shape, dtype=getattr(torch, spec.dtype)) for spec in case.inputs()))
print(with_check / case.bytes(), (status("VmHWM") - idle) / case.bytes())
"""


def many_small_cases(folder: Path, figures: Figures) -> None:
    """Overhead is all but the timed and warm-up calls: dispatch, parsing, inputs, two full checks and storing."""
    shapes = itertools.islice(itertools.product(range(2, 24), repeat=3), SMALL_CASES)
    (folder / "small.txt").write_text("".join(f"gemm -m {m} -n {n} -k {k}\n" for m, n, k in shapes))
    brief = ("--min-time", 0, "--max-time", 0, "--min-samples", 1, "--device", "cpu", "--workers", 1)
    arguments = command("run", "small.txt", "--name", "small", *brief)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running, history = psutil.Popen(arguments, cwd=folder, env=environment(), **quiet), []
    while running.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in running.children(recursive=True):
                if all("farm.engine.worker.forking" in each.cmdline() for each in (child, child.parent())):
                    supervisor = child.parent().parent()
                    history.append((time.time(), child.memory_info().rss + supervisor.memory_info().rss))
        time.sleep(1)
    rows = rows_of(folder, "small").set_index("key")
    assert list(rows.status) == ["ok"] * SMALL_CASES and rows.process.nunique() == 1
    finished = rows.finished_at.map(pandas.Timestamp.timestamp)
    in_kernel = (rows.samples_us.map(sum) * rows.loops).mean() / 1e6 + CALIBRATION_SECONDS
    figures.at_most(
        "overhead per case", 1e3 * ((finished.max() - finished.min()) / len(rows) - in_kernel), 3, " ms"
    )
    steady = [used for at, used in history if finished.quantile(0.1) < at < finished.max()]
    figures.note("worker memory after 1,000 cases", steady[0] / 1e6, " MB")
    figures.at_most(f"its growth by {SMALL_CASES:,}", 100 * (steady[-1] / steady[0] - 1), 5, "%")


def projection_memory(figures: Figures) -> None:
    """With the allocator told to return freed blocks at once, so that the peak is what was really held."""
    env = environment(MALLOC_MMAP_THRESHOLD_="65536")
    outputs = [
        subprocess.check_output([sys.executable, "-c", _CHECK_ALONE, line], env=env) for line in PROJECTED
    ]
    peaks = [tuple(map(float, output.split())) for output in outputs]
    figures.note(
        "largest peak of a projected check, the kernel's own included", max(peaks)[0], "x the tensors"
    )
    added = max(with_check - alone for with_check, alone in peaks)
    figures.at_most("most that the check adds to the kernel's own peak", added, 2, "x the tensors")


def second_slot(folder: Path, figures: Figures) -> None:
    convolutions = [line for line in (ROOT / "workloads/models/resnet50.txt").open() if "Driver conv" in line]
    (folder / "convs.txt").write_text("".join(convolutions))
    whole, working, medians = {1: [], 2: []}, {1: [], 2: []}, {1: [], 2: []}
    for index, workers in enumerate((1, 2, 2, 1)):
        options = ("--device", "cpu", "--workers", workers, "--max-batch", 8, "--name", index)
        whole[workers].append(farm("run", "convs.txt", *options, cwd=folder)[0])
        rows = rows_of(folder, str(index)).set_index("key")
        working[workers].append((rows.finished_at.max() - rows.finished_at.min()).total_seconds())
        medians[workers].append(rows.median_us)
    figures.at_least("2 slots over 1, from first result to last", sum(working[1]) / sum(working[2]), 1.7, "x")
    figures.note(
        f"the same with start-up, in runs of {min(whole[1]):.0f} s", sum(whole[1]) / sum(whole[2]), "x"
    )
    slowdown = 100 * (sum(medians[2]) / sum(medians[1]) - 1)
    figures.note("a busy neighbour slows the median case by", statistics.median(slowdown), "%")
    figures.note("and the 90th percentile by", slowdown.quantile(0.9), "%")
    figures.note(
        "90th percentile between two lone runs",
        100 * (medians[1][0] / medians[1][1] - 1).abs().quantile(0.9),
        "%",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Figures() as all_figures:
        projection_memory(all_figures)
        many_small_cases(Path(scratch), all_figures)
        second_slot(Path(scratch), all_figures)
