"""Interrupts a run on the embedded Ray in every way, and resumes it."""

import json
import signal
from dataclasses import replace

import psutil
import pytest

import farm as api
from farm.core.environment import Environment
from farm.engine.resuming import environment_difference
from tests.command_line import QUICK, farm, start_farm, wait_until
from tests.faults import PLUGIN, gemm, healthy, is_alive, kinds, waiting_processes, write_list

pytestmark = pytest.mark.slow

# The quickest runs first and the rest from the longest down.
LINES = [gemm(8, 1), gemm(8, 9), gemm(kinds.FAILS_UNTIL_FIXED, 99), gemm(kinds.WAITS_WITH_COMPILER, 50)]
RUN = ("run", "list.txt", "--name", "r", "--plugin", PLUGIN, "--device", "cpu", "--workers", 1, *QUICK)


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """A run that was stopped three times in the same case, with what each stop left."""
    folder = tmp_path_factory.mktemp("interrupted")
    write_list(folder, LINES)
    stops = {}
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        (folder / "waiting").unlink(missing_ok=True)
        running = start_farm(*RUN, "--resume", cwd=folder, env={"FAULT_FOLDER": str(folder)})
        wait_until(lambda: waiting_processes(folder))
        wait_until(
            lambda: len(api.load(folder / "results" / "r"))
        )  # A case can begin before a row is stored.
        family = psutil.Process(running.pid).children(recursive=True)
        live = farm("show", "r", cwd=folder).stdout
        rival = farm(*RUN, "--resume", cwd=folder, expect=2).stderr
        running.send_signal(stop)
        _, errors = running.communicate(timeout=60)
        wait_until(lambda family=family: not any(map(is_alive, family)), 20)
        stops[stop] = running.returncode, errors, live, rival
    return folder, stops


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_says_how_to_go_on(interrupted, stop):
    code, errors, _, _ = interrupted[1][stop]
    assert code == 130 and "add --resume --name r" in errors and "Traceback" not in errors


def test_a_live_run_can_be_shown_but_not_written_by_another(interrupted):
    for _, _, live, rival in interrupted[1].values():
        assert "running at" in live and "is being written by process" in rival


@pytest.mark.parametrize(
    ("more", "difference"),
    [
        (("--threads", 2), "--threads was 1 and is now 2"),
        (("--max-batch", 1), "--max-batch was None and is now 1"),
        (("--plugin", "other.py"), "the plugin other.py was added"),
    ],
)
def test_resuming_with_other_settings_is_refused(interrupted, more, difference):
    folder, _ = interrupted
    (folder / "other.py").write_text("")
    assert difference in farm(*RUN, "--resume", *more, cwd=folder, expect=2).stderr


def test_resuming_with_other_cases_is_refused(interrupted):
    arguments = [each if each != "list.txt" else "-" for each in RUN]
    errors = farm(*arguments, "--resume", stdin=healthy(1)[0], cwd=interrupted[0], expect=2).stderr
    assert "it has cases that these files lack" in errors


def test_resuming_runs_only_what_is_missing_and_on_request_what_failed(interrupted):
    folder, _ = interrupted
    env, run = {"FAULT_FOLDER": str(folder)}, folder / "results" / "r"
    assert "interrupted at" in farm("show", "r", cwd=folder).stdout
    kept = api.load(run).set_index("line")
    (folder / "go").touch()

    manifest = (run / "run.json").read_text()
    older = json.loads(manifest)
    for environment in older["environments"].values():
        environment["torch"] = "1.0"
    (run / "run.json").write_text(json.dumps(older))
    assert "torch was 1.0 and is now" in farm(*RUN, "--resume", cwd=folder, env=env, expect=2).stderr
    (run / "run.json").write_text(manifest)

    farm(*RUN, "--resume", cwd=folder, env=env, expect=1)
    resumed = api.load(run).set_index("line")
    assert list(resumed.status) == ["ok", "ok", "error", "ok"]
    assert len(kept) and resumed.finished_at[kept.index].equals(kept.finished_at)

    (folder / "fixed").touch()
    farm(*RUN, "--resume", "--retry-failures", cwd=folder, env=env)
    retried = api.load(run).set_index("line")
    assert list(retried.status) == ["ok"] * 4
    assert list(retried.finished_at != resumed.finished_at) == [False, False, True, False]


def test_another_host_of_the_same_kind_may_continue_but_another_kind_may_not():
    first = Environment(target="cuda:sm_90", device="H100", kind="H100", host="a", driver="570")

    def difference(**changes):
        return environment_difference(replace(first, **changes), [first], new_kinds_allowed=False)

    assert difference(host="b") is None
    assert "driver was 570 and is now 580" in difference(driver="580")
    assert "was H100, and this is A100" in difference(kind="A100")
