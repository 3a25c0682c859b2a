"""The three timers and the profiled call, through the worker's own tasks."""

import os
from types import SimpleNamespace

import pytest
import torch

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob
from farm.core.settings import Settings
from farm.core.tasks import Entrant, Measure, Race
from farm.core.trials import CANDIDATE, DEFAULT, SEARCH
from farm.engine.messages import SlotSetup
from farm.engine.worker.context import Context, PhaseReporter
from farm.engine.worker.main_loop import run_job as run_in_worker
from farm.kernels.devices.gpu.device import Gpu
from farm.kernels.plugins import plugins_loaded
from farm.measure.timer_choice import TimerChoice
from farm.store.cache.folder import Cache
from tests import rehearsal
from tests.checks import only_case
from tests.command_line import ROOT
from tests.rehearsal.streams import NO_PROFILER_VARIABLE

pytestmark = pytest.mark.gpu
IS_REHEARSAL = rehearsal.VENDOR_VARIABLE in os.environ
on_rehearsal = pytest.mark.skipif(not IS_REHEARSAL, reason="it would leave a real GPU's process unusable")
PRODUCT = "gemm -m 256 -n 256 -k 256"


@pytest.fixture(scope="module")
def run_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worker")
    plugin = str(ROOT / "tests/plugins/streams.py")
    settings = Settings(plugin=(plugin,), threads=torch.get_num_threads(), min_time=0, max_time=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "device_count", lambda: 1)  # Ray arranges this for a worker.
        gpu = Gpu(settings)
    setup = SlotSetup(settings=settings, plugins=(), device="gpu", cache=None)
    context = Context(
        device=gpu,
        settings=settings,
        cache=Cache(folder),
        scratch=folder,
        setup=setup,
        parent=None,
        phases=PhaseReporter(SimpleNamespace(send=print)),
    )

    def run(task, implementation=None, line=PRODUCT):
        case = only_case(line)
        facts = {
            "key": case.key,
            "op": case.op,
            "direction": case.direction,
            "dtype": case.dtype,
            "command": case.command(),
        }
        place = {"count": 1, "file": "", "line": 1, "position": 0}
        job = CaseJob(
            id="job", cost=1, task=task, candidate=Candidate("eager", implementation or ""), **facts, **place
        )
        return run_in_worker(job, context)

    with plugins_loaded(settings):
        yield run
    torch.set_grad_enabled(True)


def measure(run_job, timer, implementation=None, line=PRODUCT):
    (row,) = run_job(Measure(timer=timer), implementation, line).rows
    return row


@pytest.mark.parametrize("timer", ["events", "graph", "profiler"])
def test_each_timer_checks_its_samples_and_names_the_kernels(run_job, timer):
    row = measure(run_job, timer, "plain")
    assert (row["status"], row["timer"], row["message"]) == ("ok", f"device_{timer}", None)
    assert row["checked_calls"] >= len(row["samples_us"]) >= 5 and row["flops_per_s"] > 0
    assert (
        row["kernels"] == ["rehearsal_mm_kernel"] if IS_REHEARSAL else "spin" not in " ".join(row["kernels"])
    )


@pytest.mark.parametrize("timer", ["graph", "profiler"])
def test_an_op_that_updates_its_inputs_gets_them_back_before_each_sample(run_job, timer):
    row = measure(run_job, timer, line="bnorm -n 4 -c 8 -H 8 -W 8 -m 1 -F 1 -r 1")
    assert (row["status"], row["timer"]) == ("ok", f"device_{timer}")


def test_the_output_of_a_replay_is_what_is_checked(run_job):
    assert measure(run_job, "events", "skipped_in_a_capture")["status"] == "ok"
    assert measure(run_job, "graph", "skipped_in_a_capture")["status"] == "mismatch"


@pytest.mark.parametrize(
    ("implementation", "timer"),
    [
        ("joined", "device_events"),
        ("unjoined", "host_clock_with_launch"),
        ("unforked", "host_clock_with_launch"),
        ("waiting", "device_events_with_launch"),
    ],
)
def test_a_short_kernel_that_events_would_miss_gets_a_wider_timer(run_job, implementation, timer):
    row = measure(run_job, "events", implementation, "gemm -m 8 -n 8 -k 8")
    assert (row["status"], row["timer"]) == ("ok", timer)


@on_rehearsal
def test_without_a_profiler_the_kernels_are_unknown_and_the_profilers_timer_fails(run_job, monkeypatch):
    monkeypatch.setenv(NO_PROFILER_VARIABLE, "1")
    row = measure(run_job, "events", "unjoined", "gemm -m 1024 -n 1024 -k 1024")
    assert (row["status"], row["kernels"]) == ("ok", None)
    row = measure(run_job, "profiler", "plain")
    assert row["status"] == "error" and "recorded nothing" in row["message"]


@on_rehearsal
@pytest.mark.parametrize("implementation", ["waiting", "unjoined", "unforked"])
def test_a_call_that_cannot_be_captured_says_so(run_job, implementation):
    reply = run_job(Measure(timer="graph"), implementation)
    (row,) = reply.rows
    assert row["status"] == "unsupported" and "cannot be captured in a graph" in row["message"]
    assert reply.needs_fresh_process == (implementation == "waiting")


def test_work_on_the_host_does_not_pose_as_a_kernel(run_job):
    row = measure(run_job, "events", "on_host")
    assert "to the host and back" in row["message"] and "flops_per_s" not in row
    assert measure(run_job, "profiler", "on_host")["status"] == "unsupported"


def test_the_entrants_of_a_race_share_the_widest_timer(run_job):
    entrants = (
        Entrant(DEFAULT, Candidate("eager", "plain")),
        Entrant(CANDIDATE, Candidate("eager", "unjoined")),
    )
    rows = run_job(Race(stage=SEARCH, entrants=entrants, incumbents=1)).rows
    assert [(row["status"], row["timer"]) for row in rows] == [("ok", "host_clock_with_launch")] * 2


def test_a_machine_that_has_become_slower_does_not_look_like_missed_work():
    events, host_clock = SimpleNamespace(name="device_events"), SimpleNamespace(name="host_clock_with_launch")
    choice = TimerChoice(SimpleNamespace(timer=lambda l2, name: host_clock), "warm", "events")
    choice.profile = SimpleNamespace()

    def chosen(by_events, by_host):
        checked = SimpleNamespace(timer=events, draws=SimpleNamespace(same=lambda: None))
        checked.time = lambda draw: SimpleNamespace(seconds=by_events if checked.timer is events else by_host)
        choice.widen_if_work_is_missed(checked, 1e-3)
        return checked.timer

    assert chosen(by_events=3e-3, by_host=3e-3) is events
    assert chosen(by_events=1e-3, by_host=3e-3) is host_clock
