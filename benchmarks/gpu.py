"""This benchmark runs farm's self-test, its GPU tests and each of its commands on one GPU.

It needs no network, and farm need not be installed. A step that fails is reported, and the next still runs.
Times are only noted, since a first run compiles many kernels. With --warm they are held to their targets.
"""

import argparse
import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import gpu_inputs
from gpu_runner import HANG_SECONDS, Runner
from gpu_serving import tune_from_log
from harness import ROOT, Figures, command, environment, farm
from throughput import serial_baseline

sys.path.insert(0, str(ROOT))

from farm.core import timers
from farm.host.gpus import CUDA_VISIBLE, HIP_VISIBLE, visibility_for_ray
from farm.kernels.serving import adapters
from tests import rehearsal

SHIPPED, MODELS, LLM = (sorted(ROOT.glob(f"workloads/{folder}*.txt")) for folder in ("", "models/", "llm/"))
KERNELBENCH = ROOT / "benchmarks/kernelbench"
BRIEFLY = ("--max-time", 0.03)
TIMERS = {"events": timers.EVENTS, "graph": timers.GRAPH, "profiler": timers.PROFILER}


class Steps(Runner):
    """Each method that `STEPS` names is one step."""

    def self_test(self) -> None:
        """The self-test must pass, with a target of 2 minutes."""
        started = time.perf_counter()
        arguments = command("doctor", "--self-test", "--device", "gpu")
        done = subprocess.run(arguments, cwd=self.folder, env=environment(), timeout=HANG_SECONDS)
        self.figures.at_most("exit status of the self-test", done.returncode, 0)
        self.hold_if_warm("time of the self-test", time.perf_counter() - started, 120, " s")

    def tests(self) -> None:
        """The tests that need a GPU must pass. One recovers from an illegal memory access."""
        files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text()]
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *files]
        status = subprocess.run(pytest, cwd=ROOT, env=environment(), timeout=HANG_SECONDS).returncode
        self.figures.at_most("exit status of the gpu tests", status, 0)

    def eager(self) -> None:
        """The shipped cases must pass, and so must as many of the models' cases as 30 s allow."""
        self.run_all("shipped", *SHIPPED, *BRIEFLY)
        # The first use of each convolution may compile for seconds, so not all need be reached.
        small = ("--max-batch", 1) * self.is_rehearsal
        rows = self.run("models", "run", *MODELS, *BRIEFLY, *small, stop_after=30)
        self.figures.note(f"models: cases done, of {self.read_manifest('models')['planned']}", len(rows))
        self.judge_failures("models", rows)

    def llm(self) -> None:
        """Every case of the language models must pass. Emulated ones are counted, since they hide a kernel."""
        rows = self.run_all(
            "llm", *LLM, *BRIEFLY, *("--max-batch", 1, "--min-samples", 2) * self.is_rehearsal
        )
        self.figures.note("llm: cases that were emulated", (rows.implementation == "emulated").sum())

    def timers(self) -> None:
        """Each timer must time and name large kernels by its own method, with a target of 10% between them."""
        listed, times = self.write_list(gpu_inputs.LARGE_KERNELS, (4096, 128), (64, 1)), {}
        for timer, column in TIMERS.items():
            rows = self.run_all(timer, listed, "--timer", timer, *BRIEFLY).set_index("command")
            self.figures.at_least(f"{timer}: rows timed by {column}", (rows.timer == column).sum(), len(rows))
            named = rows.kernels.dropna().map(len).gt(0).sum()
            self.figures.at_least(f"{timer}: rows that name their kernels", named, len(rows))
            times[timer] = rows.median_us
        for timer in ("graph", "profiler"):
            distance = 100 * (times[timer] / times["events"] - 1)[times["events"] > 100].abs().max()
            self.hold_if_warm(f"largest distance of {timer} from events", distance, 10, "%")

    def ab(self) -> None:
        """A product that does its work twice must regress, and a convolution that is unchanged must not."""
        listed = self.write_list(gpu_inputs.PAIRED, (2048, 32), (32, 1))
        plugin = self.write("twice.py", gpu_inputs.TWICE_THE_WORK, (), ())
        options = ("--new", f"plugin={plugin}", "--min-effect", 0.2, "--max-pairs", 6)
        self.judge_failures("ab", self.run("ab", "ab", listed, *options))
        output = farm("compare", "ab", "--format", "json", cwd=self.folder, allowed=(0, 1))[1]
        verdicts = {row["command"].split()[1]: row for row in map(json.loads, output.splitlines())}
        for verb, row in verdicts.items():
            self.figures.note(f"ab: {verb} is {row['verdict']}, at a ratio of", row["ratio"])
        is_right = verdicts["gemm"]["verdict"] == "regressed"
        is_right += verdicts["convfp16"]["verdict"] in ("same", "undecided")
        self.figures.at_least("ab: right verdicts", is_right, 2)

    def kernelbench(self) -> None:
        """A problem in KernelBench's form must pass with its reference and a right answer, and not a wrong one."""
        answers = ("--solutions", KERNELBENCH / "fused", "--solutions", KERNELBENCH / "wrong")
        rows = self.run("kernelbench", "run", "--problems", KERNELBENCH / "problems", *answers, *BRIEFLY)
        found = dict(zip(rows.implementation, rows.status, strict=True))
        print(found)
        expected = {"reference": "ok", "fused": "ok", "wrong": "mismatch"}
        self.figures.at_least("kernelbench: right statuses", len(found.items() & expected.items()), 3)

    def inductor(self) -> None:
        """Inductor's kernels must pass."""
        listed = self.write_list(gpu_inputs.ONE_OF_EACH_CLASS, (1024, 64), (16, 2))
        self.run_all("inductor", listed, "--backend", "inductor")

    def triton(self) -> None:
        """The example's Triton kernel must be tuned."""
        listed = self.write_list("gemmfp16 -m {0} -n {0} -k {0}", (2048,), (32,))
        plugin = ("--plugin", ROOT / "examples/triton_gemm.py", "--implementation", "triton")
        rows = self.run("triton", "tune", listed, *plugin, "--budget", 25, "--repeats", 1)
        print(farm("show", "triton", cwd=self.folder, allowed=(0, 1))[1])
        passed = rows[(rows.status == "ok") & (rows.implementation == "triton")]
        self.figures.at_least("Triton configs that passed", passed.config.nunique(), 2)

    def autotuned(self) -> None:
        """A kernel under Triton's own autotuner must be tuned and exported."""
        listed = self.write_list("scaled_tanh --rows {0}", (65536,), (2,))
        plugin = ("--plugin", ROOT / "examples/triton_autotuned.py")
        rows = self.run("autotuned", "tune", listed, *plugin, "--repeats", 1)
        passed = rows[(rows.status == "ok") & rows.config.str.contains("triton.")]
        self.figures.at_least("configs of the autotuned kernel that passed", passed.config.nunique(), 4)
        if not self.is_rehearsal:  # whose Triton is the interpreter
            farm("export", "autotuned", "--format", "triton-cache", *plugin, "-o", "triton", cwd=self.folder)

    def native(self) -> None:
        """Each config of the example in CUDA must pass, also in a graph. A rehearsal can only compile it."""
        listed = self.write("list.txt", "row_rms --rows {0} --hidden {{4096,1001}}", (4096,), (4,))
        plugin = ("--plugin", ROOT / "examples/native/rms.py")
        if not shutil.which("nvcc") or os.path.exists("/dev/kfd"):
            print("native: left out, since it needs nvcc and an NVIDIA GPU")
        elif self.is_rehearsal:
            print(farm("check", listed, *plugin, "--target", "sm_90", cwd=self.folder)[1])
        else:
            rows = self.run("native", "tune", listed, *plugin, "--trials", 20, "--repeats", 1)
            print(farm("show", "native", cwd=self.folder, allowed=(0, 1))[1])
            self.judge_failures("native", own := rows[rows.implementation == "rms"])
            self.figures.at_least("CUDA configs that passed", own[own.status == "ok"].config.nunique(), 9)
            self.run_all(
                "native_graph", listed, *plugin, "--implementation", "rms", "--timer", "graph", *BRIEFLY
            )

    def model(self) -> None:
        """A linear layer must be tuned and judged as a model."""
        self._tune_model("model", self.write("linear.py", gpu_inputs.MODEL, (2048,), (16,)))

    def convolution_model(self) -> None:
        """A model of convolutions must be tuned and judged as a whole."""
        file = self.write("convolutions.py", gpu_inputs.CONVOLUTION_MODEL, (64, 32, 56), (8, 1, 8))
        self._tune_model("convolution_model", file)

    def _tune_model(self, name: str, file: Path) -> None:
        """The speed-up is 1 if no winner is kept, and null if the model failed with its winners."""
        rows = self.run(name, "tune", f"{file}:make", "--repeats", 1, "--budget", 40, *BRIEFLY)
        self.figures.at_least(f"{name}: cases that passed", rows[rows.status == "ok"].key.nunique(), 1)
        (judged,) = self.read_manifest(name)["model"]
        self.figures.note(f"{name}: winners kept", judged["winners"])
        self.figures.at_least(f"{name}: measured speed-up", judged["speedup"] or 0, 1, "x")

    def vendors(self) -> None:
        """The vendors' searches must end, and stock PyTorch must load what TunableOp found."""
        listed = self.write_list(gpu_inputs.SEARCHED, (4096, 64), (16, 1))
        rows = self.run("vendors", "tune", listed, "--knob", "layout=given", "--repeats", 1)
        print(farm("show", "vendors", cwd=self.folder, allowed=(0, 1))[1])
        searches = rows[rows.config.str.contains("tunableop|search") & (rows.stage == "search")]
        self.judge_failures("vendors' searches", searches)
        self.figures.at_least("vendors' searches that ended", searches.key.nunique(), 3)
        for form in ("tunableop", "miopen"):  # which can be written depends on the vendor, and on what won
            farm("export", "vendors", "--format", form, "-o", form, cwd=self.folder, allowed=(0, 2))
            self.figures.note(f"exports as {form}", (self.folder / form).exists())
        if (file := self.folder / "tunableop").exists():
            loading = subprocess.run(
                [sys.executable, "-c", gpu_inputs.STOCK_PYTORCH_LOADS, file],
                cwd=self.folder,
                timeout=HANG_SECONDS,
            )
            self.figures.at_most("exit status of stock PyTorch loading it", loading.returncode, 0)

    def serving(self) -> None:
        """Each installed serving engine must find the file that was tuned from its own warning."""
        for adapter in adapters().values():
            if adapter.version() is None:
                print(f"serving: {adapter.title} is left out, since it is not installed")
            elif self.is_rehearsal:
                print(f"serving: {adapter.title} is left out, since its native code needs a real GPU")
            else:
                tune_from_log(self, adapter.name)

    def do_bench(self) -> None:
        """Unthrottled kernels over 50 us are timed beside Triton's `do_bench`, with a target of 3%."""
        listed = self.write_list(gpu_inputs.LARGE_KERNELS, (4096, 128), (64, 1))
        rows = self.run("large", "run", listed).query("median_us > 50")
        peer = subprocess.check_output(
            [sys.executable, "-c", gpu_inputs.DO_BENCH, *rows.command],
            env=environment(MIOPEN_USER_DB_PATH=str(self.folder / "peer")),
            timeout=HANG_SECONDS,
        )
        distances = 100 * (rows.median_us / [float(word) for word in peer.split()] - 1)
        for distance, row in zip(distances, rows.itertuples(), strict=True):
            print(
                f"{distance:+5.1f}%  {row.clock_mhz:.0f} MHz, {row.throttled_samples} throttled  {row.command}"
            )
        # farm pauses while a GPU is throttled and do_bench does not, so those cases are not comparable.
        cool = distances[~(rows.throttled_samples > 0)]
        self.figures.note("cases left out for throttling", len(distances) - len(cool))
        self.hold_if_warm(f"largest distance from do_bench, of {len(cool)}", cool.abs().max(), 3, "%")

    def throughput(self) -> None:
        """This step sets the time of a run beside that of a serial script."""
        lines = (ROOT / "workloads/models/resnet50.txt").read_text().splitlines(keepends=True)
        convs = [line.replace("-n 8 ", "-n {0} ") for line in lines if "Driver conv" in line]
        listed = self.write_list("".join(convs[:6] if self.is_rehearsal else convs), (32,), (1,))
        started = time.perf_counter()
        rows = self.run("convs", "run", listed, stop_after=30)
        seconds = time.perf_counter() - started
        self.judge_failures("ResNet-50's convs", rows)
        if len(rows) < self.read_manifest("convs")["planned"]:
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


STEPS = (
    *("self_test", "tests", "eager", "llm", "kernelbench", "timers", "do_bench", "throughput", "ab"),
    *("triton", "autotuned", "native", "model", "convolution_model", "vendors", "serving", "inductor"),
)

if __name__ == "__main__":
    listed = "".join(f"\n  {step:<18} {inspect.getdoc(getattr(Steps, step))}" for step in STEPS)
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"steps:{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only", action="append", choices=STEPS, metavar="STEP", help="run just this step; repeatable"
    )
    parser.add_argument("--rehearse", choices=rehearsal.VENDORS, help="on the tests' stand-in for such a GPU")
    parser.add_argument("--warm", action="store_true", help="hold times to their targets, after a first run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Figures() as all_figures:
        if options.rehearse:
            os.environ |= rehearsal.environment(options.rehearse) | {"MIOPEN_USER_DB_PATH": scratch}
        visible = HIP_VISIBLE if os.path.exists("/dev/kfd") else CUDA_VISIBLE
        os.environ[visible] = ((os.environ | visibility_for_ray()).get(visible) or "0").split(",")[0]
        began, broken = time.perf_counter(), 0
        steps = Steps(Path(scratch), all_figures, is_rehearsal=bool(options.rehearse), is_warm=options.warm)
        for step in options.only or STEPS:
            step_began = time.perf_counter()
            try:
                getattr(steps, step)()
            except (Exception, SystemExit):
                traceback.print_exc()
                broken += 1
            all_figures.note(f"time of the step {step}", time.perf_counter() - step_began, " s")
        all_figures.at_most("steps that broke", broken, 0)
        all_figures.note("time in all", time.perf_counter() - began, " s")
