"""What one answer leaves behind never reaches the next, and no death of a fork costs its template."""

import contextlib
import io
import json
import os
import textwrap
from dataclasses import replace
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from farm.commands import plan
from farm.commands.common import load_workload
from farm.core.candidate import Candidate
from farm.core.config import resolve
from farm.core.tasks import JudgeAnswer, StartSlot
from farm.engine.messages import Batch, SlotReady, SlotSetup
from farm.engine.worker.handle import Worker
from farm.engine.worker.supervisor import Supervisor
from farm.kernels.plugin_sources import Plugin
from farm.kernels.problem_sets.files import SetFiles

pytestmark = pytest.mark.slow

PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.relu()
def get_inputs():
    return [torch.randn(8, 16)]
"""
ANSWER = """import ctypes, os, signal, subprocess, sys, tempfile, threading, time, torch
{}
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.clamp(x, min=0)
"""


class Slot:
    def __init__(self, folder):
        self.folder, self.supervisor = folder, Supervisor()
        (folder / "relu.py").write_text(PROBLEM)
        (folder / "data.txt").write_text("the user's")
        stated = {"problems": [str(folder / "relu.py")], "device": "cpu", "memory_limit": 1.5}
        settings = resolve(None, stated | {"min_time": 0.001, "max_time": 0.01, "values": "plain"})
        with load_workload([], settings) as (workload, plugins):
            (self.job,) = plan.measurements(workload.cases, settings)
        setup = SlotSetup(settings=settings, plugins=plugins, device="cpu", cache=str(folder / "cache"))
        assert isinstance(self.supervisor.start(setup), SlotReady)

    def run(self, job):
        batch = Batch(jobs=[job], number=1, suffix="", seconds=1, may_write=False, kernels={})
        reply = self.supervisor.run(batch)
        assert not reply.broken
        (row,) = pq.read_table(io.BytesIO(reply.part)).to_pylist()
        return row

    def answer(self, code):
        """Returns the row of a right answer that runs this code, from its line 2, while it is imported."""
        texts = {"relu.py": ANSWER.format(textwrap.dedent(code).strip())}
        files = SetFiles("mine", str(self.folder / "mine"), texts, are_solutions=True)
        plugin = Plugin("mine", texts, is_file=False, problem_set=files)
        return self.run(replace(self.job, candidate=Candidate("eager", "mine"), plugins=(plugin,)))

    @property
    def template(self):
        return psutil.Process(self.supervisor._workers._current()._process.pid)


@pytest.fixture(scope="module")
def slot(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("isolated")):
        with pytest.MonkeyPatch.context() as patch:
            (folder / "home/.cache").mkdir(parents=True)
            patch.setenv("HOME", str(folder / "home"))
            slot = Slot(folder)
        try:
            yield slot
        finally:
            slot.supervisor.stop()


def test_nothing_that_an_answer_leaves_reaches_the_next(slot):
    code = f"""
        assert not hasattr(torch, "patched") and "LEFT" not in os.environ and threading.active_count() == 1
        assert "torch.utils.model_dump" not in sys.modules and open("data.txt").read() == "the user's"
        torch.library.define("mine::relu", "(Tensor x) -> Tensor")
        import torch.utils.model_dump
        names = "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"
        homes = map(os.path.expanduser, ("~", "~/.cache"))
        for folder in (".", *homes, tempfile.gettempdir(), *map(os.environ.get, names[:3])):
            open(folder + "/lock", "x").close()
        torch.patched, os.environ["LEFT"] = True, "1"
        threading.Thread(target=time.sleep, args=(600,)).start()
        hidden = "(sleep 600 & echo $! >> {slot.folder}/daemons); sleep 600 & echo $! >> {slot.folder}/daemons"
        subprocess.run(["/bin/sh", "-c", hidden], env={{"PATH": os.defpath}}, start_new_session=True, check=True)
        print("chatter")
    """
    rows = [slot.answer(code), slot.answer(code), slot.answer("os._exit(3)")]
    assert [row["status"] for row in rows] == ["ok", "ok", "crash"], rows
    assert "chatter" not in rows[2]["message"] and not (slot.folder / "lock").exists()
    daemons = (slot.folder / "daemons").read_text().split()
    assert len(daemons) == 4 and not any(psutil.pid_exists(int(daemon)) for daemon in daemons)
    loaded = json.loads(rows[0]["loaded_files"])
    assert str(slot.folder / "data.txt") in loaded and all(Path(path).parent.exists() for path in loaded)


@pytest.mark.parametrize(
    ("code", "status", "phrases"),
    [
        ("ctypes.string_at(0)", "crash", ["SIGSEGV", "line 3"]),
        ("sys.exit(0)", "crash", ["exited with status 0", "line 3"]),
        ("os._exit(7)", "crash", ["exited with status 7"]),
        ("raise KeyboardInterrupt", "crash", ["line 3"]),
        ("hoard = [b'x' * (64 << 20) for _ in range(28)]; time.sleep(600)", "out_of_memory", ["1.5 GiB"]),
        ("os.fork() or os._exit(time.sleep(600)); os.abort()", "crash", ["SIGABRT"]),
    ],
)
def test_a_death_costs_one_fork(slot, tmp_path, code, status, phrases):
    template = slot.template
    row = slot.answer(f"print(file=open('{tmp_path}/tries', 'a'), flush=True)\n{code}")
    assert row["status"] == status and all(phrase in row["message"] for phrase in phrases), row["message"]
    assert (tmp_path / "tries").read_text() == "\n" and slot.template == template


def test_an_answer_whose_fork_returns_to_farm_gets_one_row(slot):
    assert slot.answer("os.fork()")["status"] == "ok"


def test_a_plugin_that_fails_to_load_costs_only_its_job(slot):
    plugin = Plugin("broken.py", {"broken.py": "raise ValueError('planted')"}, is_file=True)
    row = slot.run(replace(slot.job, plugins=(plugin,)))
    assert row["status"] == "error" and "planted" in row["message"]


def test_a_problem_that_crashes_while_it_is_loaded_is_not_the_answers_fault(slot):
    texts = {"aborting.py": f"import os; os.abort()\n{PROBLEM}"}
    files = SetFiles("theirs", str(slot.folder / "theirs"), texts, are_solutions=False)
    plugins = (Plugin("theirs", texts, is_file=False, problem_set=files),)
    row = slot.run(replace(slot.job, task=JudgeAnswer(), command="aborting", plugins=plugins))
    assert row["status"] == "unsupported" and "SIGABRT" in row["message"], row["message"]


def test_other_jobs_share_a_fork_whose_death_spares_the_template(slot):
    template, first, second = slot.template, slot.run(slot.job), slot.run(slot.job)
    assert first["process"] == second["process"]
    os.kill(first["process"], 9)
    third = slot.run(slot.job)
    assert third["status"] == "ok" and third["process"] != first["process"] and slot.template == template
    assert slot.answer("")["process"] not in (third["process"], slot.run(slot.job)["process"])


def test_a_template_serves_three_generations_and_is_replaced_if_its_imports_break_forks(slot, monkeypatch):
    job, templates = replace(slot.job, task=StartSlot()), []
    for generation in range(4):
        slot.run(replace(job, generation=generation))
        templates.append(slot.template)
    assert templates[0] == templates[2] != templates[3]

    warm, tried = Worker.warm, []

    def fail_at_first(worker, setup, *, imports_ahead):
        tried.append(imports_ahead)
        if imports_ahead:
            worker._process._signal_group(9)
        warm(worker, setup, imports_ahead=imports_ahead)

    monkeypatch.setattr(Worker, "warm", fail_at_first)
    assert slot.run(replace(job, is_isolated=True))["status"] == "ok" and tried == [True, False]
