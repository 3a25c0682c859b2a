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
from farm.core.status import FAILURES
from farm.host.gpus import CUDA_VISIBLE, HIP_VISIBLE, visibility_for_ray
from tests import rehearsal

SHIPPED, MODELS = sorted(ROOT.glob("workloads/*.txt")), sorted(ROOT.glob("workloads/models/*.txt"))
BRIEFLY = ("--max-time", 0.03)
# A rehearsal takes the second size, since a CPU and Triton's interpreter do its work.
LARGE_KERNELS = """\
gemmfp16 -m {0} -n {0} -k {0}
gemmbfp16 -m {0} -n {0} -k 512
gemm -m {0} -n 2048 -k 2048
convfp16 -n {1} -c 128 -H 56 -W 56 -k 128 -y 3 -x 3 -p 1 -q 1 -I NHWC -f NHWC -O NHWC -F 0
conv -n {1} -c 256 -H 28 -W 28 -k 512 -y 1 -x 1 -F 1
softmaxfp16 -n {0} -c 16384 -H 1 -W 1 -F 1
layernormbfp16 --input {1}x512x1024 -o 2 -F 1
"""
ONE_OF_EACH_CLASS = """\
softmax -n {0} -c {0} -H 1 -W 1 -F 1
gemmfp16 -m {0} -n {0} -k {0} -A 2
bnorm -n {1} -c 8 -H 8 -W 8 -m 1 -F 2 -r 1
"""
SEARCHED = """\
gemmfp16 -m {0} -n 1536 -k 576 -v 1
hipblaslt-bench -r bf16_r -m 768 -n {0} -k 320 --transA T --bias_vector
convfp16 -n {1} -c 64 -H 14 -W 14 -k 64 -y 3 -x 3 -p 1 -q 1 -F 4
"""
MODEL = """
import torch
def make():
    return torch.nn.Linear({0}, {0}).cuda(), torch.randn(64, {0}, device="cuda")
"""
_DO_BENCH = """
import json, sys, triton.testing
from farm.core.settings import Settings
from farm.kernels.devices.gpu.device import Gpu
from farm.kernels.input_values import Inputs
from registry import parse_command
from registry.implementations import select

gpu = Gpu(Settings())
for line in sys.argv[1:]:
    (case,) = parse_command(line)
    gpu.pin_settings(case)
    function, inputs = select(case, gpu.target)[1], Inputs(case, gpu.torch_device, 0).tensors
    print(json.dumps(1e3 * triton.testing.do_bench(lambda: function(*inputs), return_mode="median")))
"""
_STOCK_PYTORCH_LOADS = """
import sys, torch
torch.zeros(1, device="cuda")
sys.exit(not torch.cuda.tunable.read_file(sys.argv[1]))
"""


class Steps:
    def __init__(self, folder: Path, is_rehearsal: bool, figures: Figures) -> None:
        self.folder, self.is_rehearsal, self.figures = folder, is_rehearsal, figures

    def tests(self) -> None:
        files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()]
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *files]
        status = subprocess.run(pytest, cwd=ROOT, env=environment(), timeout=75).returncode
        self.figures.at_most("exit status of the gpu tests", status, 0)

    def eager(self) -> None:
        self._all_pass("shipped", 45, *SHIPPED, *BRIEFLY)
        # The first use of each convolution may compile for seconds, so not all need be reached.
        rows = self._rows("models", 30, "run", *MODELS, *BRIEFLY, *("--max-batch", 1) * self.is_rehearsal)
        self.figures.note(f"models: cases done in 30 s, of {self._planned('models')}", len(rows))
        self._judge_failures("models", rows)

    def inductor(self) -> None:
        self._all_pass(
            "inductor", 60, self._list(ONE_OF_EACH_CLASS, (1024, 64), (16, 2)), "--backend", "inductor"
        )

    def triton(self) -> None:
        listed = self._list("gemmfp16 -m {0} -n {0} -k {0}", (2048,), (32,))
        plugin = ("--plugin", ROOT / "examples/triton_gemm.py", "--implementation", "triton")
        rows = self._rows("triton", 45, "tune", listed, *plugin, "--budget", 25, "--repeats", 1)
        print(farm("show", "triton", cwd=self.folder, allowed=(0, 1))[1])
        passed = rows[(rows.status == "ok") & (rows.implementation == "triton")]
        self.figures.at_least("Triton configs that passed", passed.config.nunique(), 2)

    def autotuned(self) -> None:
        listed = self._list("scaled_tanh --rows {0}", (65536,), (2,))
        plugin = ("--plugin", ROOT / "examples/triton_autotuned.py")
        rows = self._rows("autotuned", 30, "tune", listed, *plugin, "--repeats", 1)
        passed = rows[(rows.status == "ok") & rows.config.str.contains("triton.")]
        self.figures.at_least("configs of the autotuned kernel that passed", passed.config.nunique(), 4)
        if not self.is_rehearsal:  # whose Triton is the interpreter
            farm("export", "autotuned", "--format", "triton-cache", *plugin, "-o", "triton", cwd=self.folder)

    def model(self) -> None:
        (self.folder / "model.py").write_text(MODEL.format(16 if self.is_rehearsal else 2048))
        self._rows("model", 60, "tune", "model.py:make", "--repeats", 1, *BRIEFLY)
        judged = json.loads((self.folder / "results/model/run.json").read_text())["model"]
        self.figures.at_least(
            "a model's measured speed-up", (judged[0]["speedup"] or 0) if judged else 0, 1, "x"
        )

    def vendors(self) -> None:
        listed = self._list(SEARCHED, (4096, 64), (16, 1))
        rows = self._rows("vendors", 95, "tune", listed, "--knob", "layout=given", "--repeats", 1)
        print(farm("show", "vendors", cwd=self.folder, allowed=(0, 1))[1])
        searches = rows[rows.config.str.contains("tunableop|search") & (rows.stage == "search")]
        self._judge_failures("vendors' searches", searches)
        self.figures.at_least("vendors' searches that ended", searches.key.nunique(), 3)
        for form in ("tunableop", "miopen"):  # which can be written depends on the vendor, and on what won
            farm("export", "vendors", "--format", form, "-o", form, cwd=self.folder, allowed=(0, 2))
            self.figures.note(f"exports as {form}", (self.folder / form).exists())
        if (file := self.folder / "tunableop").exists():
            loading = subprocess.run(
                [sys.executable, "-c", _STOCK_PYTORCH_LOADS, file], cwd=self.folder, timeout=15
            )
            self.figures.at_most("exit status of stock PyTorch loading it", loading.returncode, 0)

    def do_bench(self) -> None:
        listed = self._list(LARGE_KERNELS, (4096, 128), (64, 1))
        rows = self._rows("large", 25, "run", listed).query("median_us > 50")
        peer = subprocess.check_output(
            [sys.executable, "-c", _DO_BENCH, *rows.command],
            env=environment(MIOPEN_USER_DB_PATH=str(self.folder / "peer")),
            timeout=20,
        )
        distances = 100 * (rows.median_us / [float(each) for each in peer.split()] - 1)
        for distance, row in zip(distances, rows.itertuples(), strict=True):
            print(
                f"{distance:+5.1f}%  {row.clock_mhz:.0f} MHz, {row.throttled_samples} throttled  {row.command}"
            )
        name, largest = f"largest distance from do_bench, of {len(rows)}", distances.abs().max()
        if self.is_rehearsal:  # its times are a noisy CPU's
            self.figures.note(name, largest, "%")
        else:
            self.figures.at_most(name, largest, 3, "%")

    def throughput(self) -> None:
        lines = (ROOT / "workloads/models/resnet50.txt").read_text().splitlines(keepends=True)
        convs = [line.replace("-n 8 ", "-n {0} ") for line in lines if "Driver conv" in line]
        listed = self._list("".join(convs[:6] if self.is_rehearsal else convs), (32,), (1,))
        started = time.perf_counter()
        rows = self._rows("convs", 30, "run", listed)
        seconds = time.perf_counter() - started
        self._judge_failures("ResNet-50's convs", rows)
        if len(rows) < self._planned("convs"):
            print(
                f"only {len(rows)} convs were done in {seconds:.0f} s, so there is no throughput to compare"
            )
            return
        try:
            baseline, _ = serial_baseline(listed, "--device", "cuda", timeout=45)
        except subprocess.TimeoutExpired:
            self.figures.note(
                "ResNet-50's convs over the serial script, which was cut short", 45 / seconds, "x"
            )
        else:
            self.figures.note("ResNet-50's convs over the serial script", baseline / seconds, "x")

    def _list(self, template: str, sizes: tuple[int, ...], rehearsed: tuple[int, ...]) -> Path:
        listed = self.folder / "list.txt"
        listed.write_text(
            "# dialect: miopen\n" + template.format(*(rehearsed if self.is_rehearsal else sizes))
        )
        return listed

    def _all_pass(self, name: str, seconds: float, *arguments: object) -> None:
        rows = self._rows(name, seconds, "run", *arguments)
        self.figures.at_least(f"{name}: cases done in {seconds} s", len(rows), self._planned(name))
        self._judge_failures(name, rows)

    def _judge_failures(self, name: str, rows) -> None:
        for row in rows[rows.status != "ok"].itertuples():
            print(f"{row.status}: {row.command}\n    {row.message.splitlines()[0]}")
        self.figures.at_most(f"{name}: cases failed", rows.status.isin(FAILURES).sum(), 0)

    def _planned(self, name: str) -> int:
        return json.loads((self.folder / "results" / name / "run.json").read_text())["planned"]

    def _rows(self, name: str, seconds: float, *arguments: object):
        """What farm has done when it ends, or is told to."""
        options = ("--name", name, "--device", "gpu", "--workers", 1)
        with subprocess.Popen(
            command(*arguments, *options), cwd=self.folder, env=environment(), stdout=subprocess.DEVNULL
        ) as running:
            try:
                running.wait(seconds)
            except subprocess.TimeoutExpired:
                running.terminate()
        return load(self.folder / "results" / name)


STEPS = ("tests", "eager", "do_bench", "throughput", "triton", "autotuned", "model", "vendors", "inductor")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=STEPS, help="run just this step; repeatable")
    parser.add_argument("--rehearse", choices=rehearsal.VENDORS, help="on the tests' stand-in for such a GPU")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Figures() as all_figures:
        if options.rehearse:
            os.environ |= rehearsal.environment(options.rehearse) | {"MIOPEN_USER_DB_PATH": scratch}
        visible = HIP_VISIBLE if os.path.exists("/dev/kfd") else CUDA_VISIBLE
        os.environ[visible] = ((os.environ | visibility_for_ray()).get(visible) or "0").split(",")[0]
        began, broken = time.perf_counter(), 0
        print(farm("doctor", "--device", "gpu", "--workers", 1, cwd=Path(scratch))[1], flush=True)
        for step in options.only or STEPS:
            try:
                getattr(Steps(Path(scratch), bool(options.rehearse), all_figures), step)()
            except (Exception, SystemExit):
                traceback.print_exc()
                broken += 1
        all_figures.at_most("steps that broke", broken, 0)
        all_figures.at_most("time in all", time.perf_counter() - began, 480, " s")
