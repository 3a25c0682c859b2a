"""The GPU tests and figures, on one GPU, in under 8 minutes. It needs no network, and farm need not be installed.

Each step has a share of the time. One that fails or overruns is reported, and the next still runs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from harness import ROOT, Figures, command, environment, farm
from throughput import serial_baseline

sys.path.insert(0, str(ROOT))

from farm import load
from farm.status import FAILURES

WORKLOADS = [*sorted(ROOT.glob("workloads/*.txt")), *sorted(ROOT.glob("workloads/models/*.txt"))]
LARGE_KERNELS = """\
gemmfp16 -m 4096 -n 4096 -k 4096
gemmbfp16 -m 8192 -n 2048 -k 2048
gemm -m 2048 -n 2048 -k 2048
convfp16 -n 128 -c 128 -H 56 -W 56 -k 128 -y 3 -x 3 -p 1 -q 1 -I NHWC -f NHWC -O NHWC
conv -n 64 -c 256 -H 28 -W 28 -k 512 -y 1 -x 1 -F 1
softmaxfp16 -n 16384 -c 4096 -H 1 -W 1 -F 1
layernormbfp16 --input 64x1024x1024 -o 2 -F 1
"""
_DO_BENCH = """
import json, sys, triton.testing
from farm.worker.devices.gpu import Gpu
from farm.worker.inputs import Inputs
from registry import parse_command
from registry.implementations import select

gpu = Gpu(1)
gpu.pin_settings()
for line in sys.argv[1:]:
    (case,) = parse_command(line)
    function, inputs = select(case, gpu.target)[1], Inputs(case, gpu.torch_device, 0).tensors
    print(json.dumps(1e3 * triton.testing.do_bench(lambda: function(*inputs), return_mode="median")))
"""


class Steps:
    def __init__(self, folder: Path, device: str, figures: Figures) -> None:
        self.folder, self.device, self.figures = folder, device, figures

    def tests(self) -> None:
        files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()]
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *files]
        status = subprocess.run(pytest, cwd=ROOT, env=environment(), timeout=110).returncode
        self.figures.at_most("exit status of the gpu tests, illegal memory access included", status, 0)

    def eager(self) -> None:
        self._workloads("eager", 70)

    def inductor(self) -> None:
        self._workloads("inductor", 100)

    def _workloads(self, backend: str, seconds: float) -> None:
        rows = self._rows(backend, seconds, "run", *WORKLOADS, "--backend", backend)
        for row in rows[rows.status != "ok"].itertuples():
            print(f"{row.status}: {row.command}\n    {row.message.splitlines()[0]}")
        self.figures.at_least(f"{backend}: cases done in {seconds} s", len(rows), self._planned(backend))
        self.figures.at_most(f"{backend}: cases failed", rows.status.isin(FAILURES).sum(), 0)

    def triton(self) -> None:
        (self.folder / "gemm.txt").write_text("gemmfp16 -m 2048 -n 2048 -k 2048")
        plugin = ("--plugin", ROOT / "examples/triton_gemm.py", "--implementation", "triton")
        rows = self._rows("triton", 55, "tune", "gemm.txt", *plugin, "--budget", 30)
        print(farm("show", "triton", cwd=self.folder)[1])
        self.figures.at_least("Triton configs that passed", rows[rows.status == "ok"].config.nunique(), 2)

    def do_bench(self) -> None:
        (self.folder / "large.txt").write_text(LARGE_KERNELS)
        rows = self._rows("large", 25, "run", "large.txt").query("median_us > 50")
        peer = subprocess.check_output(
            [sys.executable, "-c", _DO_BENCH, *rows.command], env=environment(), timeout=20
        )
        distances = 100 * (rows.median_us / [float(each) for each in peer.split()] - 1)
        for distance, line in zip(distances, rows.command, strict=True):
            print(f"{distance:+5.1f}%  {line}")
        self.figures.at_most(f"largest distance from do_bench, of {len(rows)}", distances.abs().max(), 3, "%")

    def throughput(self) -> None:
        listed = self.folder / "convs.txt"
        lines = (ROOT / "workloads/models/resnet50.txt").read_text().splitlines(keepends=True)
        batch = "-n 32 " if self.device == "gpu" else "-n 1 "
        listed.write_text("".join(line.replace("-n 8 ", batch) for line in lines if "Driver conv" in line))
        started = time.perf_counter()
        rows = self._rows("convs", 30, "run", listed)
        seconds = time.perf_counter() - started
        if (passed := (rows.status == "ok").sum()) < self._planned("convs"):
            sys.exit(f"only {passed} convs passed in {seconds:.0f} s, so there is no throughput to compare")
        device = "cuda" if self.device == "gpu" else "cpu"
        baseline, _ = serial_baseline(listed, "--device", device, timeout=50)
        self.figures.note(
            f"ResNet-50's convs in {seconds:.0f} s, over the serial script", baseline / seconds, "x"
        )

    def _planned(self, name: str) -> int:
        return json.loads((self.folder / "results" / name / "run.json").read_text())["planned"]

    def _rows(self, name: str, seconds: float, *arguments: object):
        """What farm has done when it ends, or is told to."""
        options = ("--name", name, "--device", self.device, "--workers", 1)
        with subprocess.Popen(
            command(*arguments, *options), cwd=self.folder, env=environment(), stdout=subprocess.DEVNULL
        ) as running:
            try:
                running.wait(seconds)
            except subprocess.TimeoutExpired:
                running.terminate()
        return load(self.folder / "results" / name)


STEPS = ("tests", "eager", "do_bench", "throughput", "triton", "inductor")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=STEPS, help="run just this step; repeatable")
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu", help="cpu rehearses the script")
    options = parser.parse_args()
    visible = "HIP_VISIBLE_DEVICES" if os.path.exists("/dev/kfd") else "CUDA_VISIBLE_DEVICES"
    os.environ[visible] = os.environ.get(visible, "0").split(",")[0]
    with tempfile.TemporaryDirectory() as scratch, Figures() as all_figures:
        began, broken = time.perf_counter(), 0
        print(farm("doctor", "--device", options.device, "--workers", 1, cwd=Path(scratch))[1], flush=True)
        for step in options.only or STEPS:
            try:
                getattr(Steps(Path(scratch), options.device, all_figures), step)()
            except (Exception, SystemExit):
                traceback.print_exc()
                broken += 1
        all_figures.at_most("steps that broke", broken, 0)
        all_figures.at_most("time in all", time.perf_counter() - began, 480, " s")
