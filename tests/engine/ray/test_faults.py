"""Each fault costs one row, and only that row, on a real cluster."""

import contextlib

import psutil
import pytest

import farm as api
from tests.command_line import QUICK, farm, start_farm, wait_until
from tests.faults import PLUGIN, gemm, healthy, is_alive, kinds, waiting_processes, write_list

pytestmark = pytest.mark.slow


def arguments(cluster, folder, lines, *more):
    listed = write_list(folder, lines)
    return ("run", listed, "--address", cluster.address, "--plugin", PLUGIN, "--name", "r", *QUICK, *more)


def rows_by_line(folder):
    rows = api.load(folder / "results" / "r")
    assert rows.line.is_unique
    return rows.set_index("line")


def test_every_kind_of_fault_is_blamed_on_its_own_case(cluster, tmp_path):
    cluster.add_node(), cluster.add_node()
    expected = {
        gemm(kinds.SEGFAULT): ("crash", "SIGSEGV", "faults.py", "in gemm"),
        gemm(kinds.SILENT_EXIT): ("crash", "exited with status 0", "last words"),
        gemm(kinds.NATIVE_HANG): ("timeout", "timed out after 8 s while making the first call", "in gemm"),
        gemm(kinds.EXCEPTION): ("error", "ValueError: planted", "raise ValueError"),
        gemm(kinds.MEMORY_HOG): ("out_of_memory", "over the slot's limit of 1.0 GiB"),
        gemm(kinds.WRONG): ("mismatch", "is wrong"),
        gemm(kinds.BAD_BUILDER): ("error", "implementation faulty of gemm for target cpu returned str"),
        "MIOpenDriver gemm -m 900000 -n 900000 -k 8": ("out_of_memory", "needs about"),
    }
    lines = [*expected, gemm(kinds.DECLINED), gemm(kinds.KILLED_ONCE), *healthy(30)]
    limits = ("--build-timeout", 8, "--memory-limit", 1)
    farm(*arguments(cluster, tmp_path, lines, *limits), cwd=tmp_path, env=cluster.env, expect=1)

    rows = rows_by_line(tmp_path)
    assert len(rows) == len(lines)
    for line, (status, *phrases) in enumerate(expected.values(), 1):
        row = rows.loc[line]
        assert (row.status, row.implementation) == (status, "faulty"), row.message
        assert all(phrase in row.message for phrase in phrases), row.message
    assert list(rows.status[rows.message.str.contains("--build-timeout", na=False)]) == ["timeout"]
    assert rows.median_us[: len(expected)].isna().all()
    assert set(rows.status[len(expected) :]) == {"ok"}
    assert rows.loc[len(expected) + 1].implementation == "torch"  # the next level down
    assert (tmp_path / "killed").exists()


def test_a_device_error_gets_the_next_case_a_fresh_process_and_other_errors_do_not(cluster, tmp_path):
    cluster.add_node()
    # The quickest case runs first, and the rest from the longest down.
    lines = [gemm(8), gemm(kinds.EXCEPTION, 90), gemm(kinds.DEVICE_ERROR, 60), gemm(8, 20)]
    farm(*arguments(cluster, tmp_path, lines), cwd=tmp_path, env=cluster.env, expect=1)
    rows = rows_by_line(tmp_path)
    assert list(rows.status) == ["ok", "error", "error", "ok"]
    assert rows.process[1] == rows.process[2] == rows.process[3] != rows.process[4]


def test_a_case_is_blamed_only_for_what_it_does_in_a_fresh_process(cluster, tmp_path):
    cluster.add_node()
    lines = [
        gemm(8),
        gemm(kinds.KEEPS_MEMORY, 90),
        gemm(kinds.NEEDS_MEMORY, 70),
        gemm(kinds.DAMAGES_PROCESS, 50),
        gemm(8, 20),
    ]
    farm(*arguments(cluster, tmp_path, lines, "--memory-limit", 1.2), cwd=tmp_path, env=cluster.env)
    process = rows_by_line(tmp_path).process
    assert process[2] != process[3] and process[4] != process[5]


def test_a_case_that_keeps_killing_its_slot_is_given_up_alone(cluster, tmp_path):
    node = cluster.add_node()
    # The killer is the quickest case, so it runs first. It could otherwise destroy an earlier case's reply.
    lines = [gemm(kinds.KILLS_SUPERVISOR), *healthy(12, first=500)]
    done = farm(*arguments(cluster, tmp_path, lines), cwd=tmp_path, env=cluster.env, expect=1)
    rows = rows_by_line(tmp_path)
    assert list(rows.status) == ["error"] + ["ok"] * 12
    assert "lost all 3 times" in rows.message[1]
    assert done.stderr.count("lost the slot") == 3
    wait_until(lambda: not any(map(is_worker, cluster.raylet(node).children(recursive=True))))


def is_worker(process):
    with contextlib.suppress(psutil.NoSuchProcess):  # It can end at any moment.
        return is_alive(process) and "farm.engine.worker.forking" in process.cmdline()
    return False


def test_a_device_that_fails_everything_is_taken_out(cluster, tmp_path):
    cluster.add_node(env={"FAULT_BROKEN_DEVICE": "1"})
    lines = [gemm(kinds.EXCEPTION), *healthy(60)]
    cluster.add_node(env={"FAULT_SOUND_DEVICE": "1"})
    slowly = ("--min-time", 0.1, "--max-time", 0.1, "--max-samples", 10**6)
    done = farm(*arguments(cluster, tmp_path, lines, *slowly), cwd=tmp_path, env=cluster.env, expect=1)
    rows = rows_by_line(tmp_path)
    assert list(rows.status) == ["error"] + ["ok"] * 60
    assert "Taken out" in done.stdout and "fails everything" in done.stdout


def test_killing_the_coordinator_leaves_no_worker_or_compiler_on_the_cluster(cluster, tmp_path):
    cluster.add_node()
    lines = [gemm(kinds.WAITS_WITH_COMPILER), *healthy(3)]
    running = start_farm(*arguments(cluster, tmp_path, lines), cwd=tmp_path, env=cluster.env)
    processes = wait_until(lambda: waiting_processes(tmp_path))
    wait_until(lambda: len(rows_by_line(tmp_path)))  # The next case can begin before this row is stored.
    psutil.Process(running.pid).kill()
    running.communicate()
    wait_until(lambda: not any(map(is_alive, processes)), 30)
    assert list(rows_by_line(tmp_path).status) == ["ok"]
