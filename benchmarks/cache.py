"""What a moved cache saves, with compiler launches counted by strace, and what a second slot gains in building one.

Every run gets an empty temporary folder. Building is the sum of `build_s`.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas
from harness import ROOT, Figures, command, environment, farm, run_parts

LISTS = [ROOT / "workloads" / f"{name}.txt" for name in ("gemm", "norms", "other")]
COMPILERS = ("--backend", "inductor", "--backend", "iree")
ONE_SLOT = ("--device", "cpu", "--workers", 1)
BRIEF = ("--min-time", 0, "--max-time", 0)
SLOT_CASES = 80
PROGRAM = """
import torch
from torch import nn

def make():
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(3600, 10), nn.Softmax(1)).eval(), torch.randn(4, 3, 32, 32)

if __name__ == "__main__":
    model, images = make()
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model)(images), model(images))
"""
# g++ starts cc1plus for whatever it compiles, and adds -E where it only preprocesses.
_LAUNCH = re.compile(r'execve\("[^"]*/(iree-compile|iree-lld|cc1plus|cc1|collect2)", \[(?![^]]*"-E")')


def traced(arguments: list[str], folder: Path) -> tuple[int, float]:
    """The compilers and linkers launched, and the seconds. The temporary folder is new, as on another machine."""
    strace = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=execve",
        "-e",
        "signal=none",
        "-o",
        "trace",
    ]
    with tempfile.TemporaryDirectory(dir="/tmp") as empty:
        started = time.perf_counter()
        done = subprocess.run(
            [*strace, "-s", "64", *arguments],
            cwd=folder,
            env=environment(TMPDIR=empty),
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - started
    if done.returncode and " mismatch\nResults: " not in done.stdout:
        sys.exit(done.stdout[-4000:] + done.stderr[-4000:])
    return len(_LAUNCH.findall((folder / "trace").read_text())), seconds


def kernels(folder: Path, figures: Figures) -> None:
    """A mismatch does not stop it: IREE's bfloat16 layer norm is at the limit."""
    launches, _ = traced(command("cache", "build", *LISTS, *COMPILERS, *ONE_SLOT, "-o", "built"), folder)
    figures.at_least("compilers launched by cache build", launches, 1)
    (folder / "built").rename(folder / "moved")
    run = ("run", *LISTS, *COMPILERS, *ONE_SLOT, *BRIEF)
    figures.at_most("by a run on the moved cache", traced(command(*run, "--cache", "moved"), folder)[0], 0)
    building = {}
    for name, cache in (("cold", "empty"), ("warm", "moved")):
        with tempfile.TemporaryDirectory(dir="/tmp") as empty:
            farm(*run, "--cache", cache, "--name", name, cwd=folder, allowed=(0, 1), TMPDIR=empty)
        rows = pandas.read_parquet(folder / "results" / name / "results.parquet")
        assert rows.status.isin(["ok", "mismatch"]).all()
        building[name] = rows.groupby("backend").build_s.sum()
    for backend, cold in building["cold"].items():
        warm = building["warm"][backend]
        name = f"{backend}, {rows.key.nunique()} cases: building cold ({cold:.1f} s) over warm ({warm:.2f} s)"
        figures.at_least(name, cold / warm, 10, "x")


def model(folder: Path, figures: Figures) -> None:
    (folder / "program.py").write_text(PROGRAM)
    farm("cache", "build", "program.py:make", "-o", "model", cwd=folder)
    (folder / "model").rename(folder / "moved model")
    settings = farm("cache", "env", "moved model", cwd=folder)[1]
    cold, warm = (
        traced(["sh", "-c", f'{prefix}exec "$0" program.py', sys.executable], folder)
        for prefix in ("", settings)
    )
    figures.at_least(f"compilers launched by the program alone, in {cold[1]:.1f} s", cold[0], 1)
    figures.at_most(f"with the moved cache, in {warm[1]:.1f} s", warm[0], 0)


def slots(folder: Path, figures: Figures) -> None:
    """Whole commands, start-up included. Two slots go first, so that cold files count against them."""
    lines = [line for line in (ROOT / "workloads/models/mobilenet_v2.txt").open() if "Driver conv" in line]
    (folder / "convs.txt").write_text("".join(lines[:SLOT_CASES]))
    build = ("cache", "build", "convs.txt", "--backend", "iree", "--device", "cpu")
    two, one = (
        farm(*build, "--workers", workers, "-o", f"slots-{workers}", cwd=folder)[0] for workers in (2, 1)
    )
    figures.at_least(
        f"{len(lines[:SLOT_CASES])} IREE kernels, 1 slot ({one:.0f} s) over 2 ({two:.0f} s)",
        one / two,
        1.6,
        "x",
    )


if __name__ == "__main__":
    run_parts(__doc__, kernels, model, slots)
