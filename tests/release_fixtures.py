"""Stores a sample of every format that this farm writes and reads again, in `tests/fixtures/release-VERSION`.

Run `python -m tests.release_fixtures` once for a release. It needs IREE, g++ and git, and takes about a minute.
The samples come from real commands. Only the fields that need a GPU, a fault or a long search are filled by hand.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import farm
from farm.core.bundles import Bundle
from farm.core.manifest import ModelGain, SlowerCase, TakenOut, UnmeasuredCase
from farm.core.ranges import Range
from farm.core.records import as_json
from farm.core.settings import Settings
from farm.engine.shipping.node_cache import FOLDER_VARIABLE, NodeCache
from farm.engine.shipping.source import LocalFiles
from farm.store.cache.cached_kernel import FailedCheck, with_failed_check
from farm.store.cache.folder import Cache
from farm.store.checkouts import Checkouts
from farm.store.database.entry import Fault
from farm.store.lease import Lease
from farm.store.location import open_location
from farm.store.runs.reading import find_run
from tests import databases, synthetic_runs
from tests.command_line import ROOT

_PLUGIN = """\
import torch

import farm
from registry import problem


@problem(inputs=lambda n=64: torch.randn(n))
def twice(x):
    return x + x


twice.implementation(farm.native("twice.cpp"), space={"STEP": [1, 2]}, where=lambda STEP, n: STEP <= n)
"""
_SOURCE = """\
void twice(const float* x, float* y, long n) {
  for (long i = 0; i < n; i += STEP)
    for (long j = i; j < n && j < i + STEP; ++j) y[j] = 2 * x[j];
}
"""
_PROBLEM = """\
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x + x


def get_inputs():
    return [torch.randn(8, 64)]
"""
_GEMM = "gemm -m 8 -n 8 -k 8"
_SLOTS = {"results": ".", "cache": "cache", "device": "cpu", "workers": 1}
_QUICK = _SLOTS | {"min_time": 0, "max_time": 0, "min_samples": 3}


def _write_runs():
    Path("plugin.py").write_text(_PLUGIN)
    Path("twice.cpp").write_text(_SOURCE)
    Path("list.txt").write_text(f"{_GEMM}\n")
    farm.run([_GEMM, "gemm -m two"], name="run", backend=["eager", "iree"], **_QUICK)
    farm.ab("list.txt", name="paired", new={"env.EXAMPLE": "1"}, max_pairs=2, **_QUICK)
    night = farm.nightly("list.txt", name="night", series="sample", **_QUICK)
    farm.accept(night.run, everything=True, results=".")
    with farm.Judge(name="judge", **_SLOTS) as judge:
        assert judge.submit(_PROBLEM, _PROBLEM.replace("Model", "ModelNew")).result()
    tuning = farm.autotune("twice --n {8,64}", name="tuned", plugin="plugin.py", winner_checks=10, **_QUICK)
    for name in ("tuning.json", "tuning.csv", "tuning.parquet", "configs.py", "configs.h"):
        farm.export(tuning, name)
    farm.capture(torch.mm, torch.ones(8, 8), torch.ones(8, 8), backward=False).write("captured.txt")


def _write_rare_fields():
    sizes = Range(pattern="gemm -m {n}", low=8, high=64, checked=(8, 64), gain_low=1.5, saved_us=20.0)
    entry = databases.entry(_GEMM, device="Test GPU", target="cuda:sm_90")
    case = {name: getattr(entry, name) for name in ("key", "op", "direction", "dtype", "command", "count")}
    slower = SlowerCase(command=entry.command, count=1, alone_us=10.0, in_model_us=50.0)
    fields = {
        "taken_out": [TakenOut("slot", "node:0", "it failed its test")],
        "unmeasured": [UnmeasuredCase(**case)],
        "ranges": {"Test GPU": {entry.key: [sizes]}},
        "model": [ModelGain(name="model.py:block", kind="Test GPU", slower_cases=[slower])],
        "config_files": find_run(ROOT / "tests/fixtures/results-v2/finished").manifest.config_files,
    }
    synthetic_runs.write_run(Path("rare"), [synthetic_runs.row(entry.command, 10.0)], **as_json(fields))
    rare = replace(
        entry,
        default_launch_us=5.0,
        launch_us=4.0,
        settings={"tf32": "all"},
        solution={"tunableop.csv": ""},
        checked_calls=300,
        ranges=(sizes,),
        files={"plugin.py": "0123456789abcdef"},
        faults=(Fault(entry.op, entry.key, "eager/other", "wrong", entry.measured),),
    )
    databases.write_database(Path("rare.json"), rare)
    cache = Cache(Path("cache"))
    (name,) = cache.names()
    cache.put(name, with_failed_check(cache.path(name).read_bytes(), FailedCheck("a sample", 1.0)))


def _write_working_files(scratch):
    """These files serve only running commands, but one release can meet those of another."""
    with contextlib.closing(Lease(open_location("claimed"))):
        (claim,) = Path("claimed").iterdir()
        content = claim.read_bytes()
    claim.write_bytes(content)

    (project := scratch / "project").mkdir()
    (project / "data.txt").write_text("sample\n")
    bundle, source = Bundle.of("a sample", [project]), LocalFiles(1 << 20)
    os.environ[FOLDER_VARIABLE] = str(scratch)
    NodeCache().hold(bundle, source, may_be_in_place=False).release()
    shutil.copy(next(scratch.glob("farm-files-*/bundle-*/copy.json")), "bundle-record.json")

    git = ["git", "-C", project, "-c", "user.name=farm", "-c", "user.email=farm@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add a sample"]):
        subprocess.check_call([*git, *words])
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    checkouts = Checkouts(Settings(repo=str(project), cache="cache", build="echo built"))
    shutil.rmtree(checkouts.build(commit, {}) / ".git")  # Git cannot store a repository inside another.
    checkouts.release()


def main():
    destination = ROOT / f"tests/fixtures/release-{farm.__version__}"
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "sample")).mkdir()
        with contextlib.chdir(folder):
            _write_runs()
            _write_rare_fields()
            _write_working_files(Path(scratch))
        shutil.rmtree(destination, ignore_errors=True)
        # A report holds megabytes of Plotly, and is sealed as `junit.xml` is. A compiler's note fits one machine.
        left_out = shutil.ignore_patterns("report.html", "compilers", "__pycache__")
        shutil.copytree(folder, destination, ignore=left_out)


if __name__ == "__main__":
    main()
