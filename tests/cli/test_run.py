"""One run on the embedded Ray, looked at from every side."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from types import SimpleNamespace

import pandas
import psutil
import pytest

from tests.command_line import QUICK, farm, farm_argv, json_lines, process_options, wait_until
from tests.faults import PLUGIN, gemm, is_alive, kinds

pytestmark = pytest.mark.slow

LIST = f"""\
# a comment, then a blank line

./bin/MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3
MIOpenDriver conv -n 2 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -F 1 -t 1
MIOpenDriver conv -n two
{gemm(kinds.WRONG)}
MIOpenDriver convfp8 -n 2 -c 4 -H 8 -W 8 -k 4 -F 1
MIOpenDriver layernormbfp16 --input 4x8x16 -o 2 -F 1
"""
CONTRACT = """key op direction dtype command count target backend implementation config status message median_us
samples_us file line timer rms_error max_error flops_per_s bytes_per_s build_s seed host device process"""


def marked_processes(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark and is_alive(process):
                found.append(process)
    return found


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, home, mark = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("home"), uuid.uuid4().hex
    (folder / "my list.txt").write_text(LIST)
    for name in ("registry.py", "farm.py"):
        (folder / name).write_text("raise SystemExit('imported from the working directory')\n")
    calls = folder / "system-calls"
    tracer = ["strace", "-fqq", "--seccomp-bpf", "-s400", "-etrace=connect,bind,sendto,execve", "-o", calls]
    arguments = ("run", "my list.txt", "--plugin", PLUGIN, "--name", "first", "--device", "cpu", *QUICK)
    done = subprocess.run(
        [*(tracer if shutil.which("strace") else ()), *farm_argv(arguments)],
        capture_output=True,
        timeout=300,
        **process_options(folder, {"HOME": str(home), "TEST_MARK": mark}),
    )
    assert done.returncode == 1, done.stderr
    stored = folder / "results" / "first"
    return SimpleNamespace(
        folder=folder,
        home=home,
        mark=mark,
        calls=calls,
        done=done,
        stored=stored,
        rows=pandas.read_parquet(stored / "results.parquet"),
        manifest=json.loads((stored / "run.json").read_text()),
    )


def test_each_case_has_one_row_that_plain_pandas_reads(run):
    assert set(CONTRACT.split()) <= set(run.rows.columns)
    assert run.rows[["line", "op", "direction", "count", "status"]].values.tolist() == [
        [3, "conv", "fwd", 2, "ok"],
        [3, "conv", "bwd", 1, "ok"],
        [3, "conv", "wrw", 1, "ok"],
        [6, "gemm", "fwd", 1, "mismatch"],
        [7, "conv", "fwd", 1, "unsupported"],
        [8, "layernorm", "fwd", 1, "ok"],
    ]
    assert sorted(each.name for each in run.stored.iterdir()) == ["results.parquet", "run.json"]


def test_only_rows_that_passed_carry_a_time(run):
    passed = run.rows[run.rows.status == "ok"]
    assert list(run.rows.median_us.notna()) == list(run.rows.status == "ok")
    assert list(passed.median_us) == [pandas.Series(each).median() for each in passed.samples_us]
    assert list(passed.flops_per_s * passed.median_us / 1e6) == pytest.approx(list(passed.flops))
    assert (passed.rms_error <= passed.rms_limit).all() and (passed.max_error <= passed.max_limit).all()


def test_a_bad_line_is_reported_and_recorded(run):
    assert re.search(r"^my list.txt:5: .*two", run.done.stderr, re.MULTILINE)
    assert [(each["file"], each["line"]) for each in run.manifest["rejected"]] == [("my list.txt", 5)]


def test_the_environment_is_recorded(run):
    for identity in set(run.rows.environment):
        environment = run.manifest["environments"][identity]
        assert environment["threads"] == 1 and environment["torch"] and environment["device"]
        assert environment["precision"]["float32_matmul_precision"] == "highest"
        assert environment["precision"]["cudnn_allow_tf32"] is False


def test_the_summary_is_data_and_progress_is_not(run):
    assert "Costliest cases" in run.done.stdout
    assert "4 ok, 1 mismatch, 1 unsupported, 1 line rejected\nResults: results/first" in run.done.stdout
    assert "6/6 done, 1 failed" in run.done.stderr and "done," not in run.done.stdout


def test_the_printed_command_reproduces_the_failure(run):
    (line,) = re.findall(r"^  (echo .*)$", run.done.stdout, re.MULTILINE)
    assert "| farm check - " in line
    script = f'farm() {{ "{sys.executable}" -P -m farm "$@"; }}; {line} --format json'
    again = subprocess.run(["sh", "-c", script], capture_output=True, **process_options(run.folder, None))
    (row,) = json_lines(again.stdout)
    failed = run.rows[run.rows.status == "mismatch"].iloc[0]
    assert again.returncode == 1
    assert (row["key"], row["seed"], row["message"]) == (failed.key, failed.seed, failed.message)


def test_nothing_is_left_running_or_written_to_the_home_folder(run):
    wait_until(lambda: not marked_processes(run.mark), 30)
    assert os.listdir(run.home) == []


@pytest.mark.skipif(not shutil.which("strace"), reason="no strace")
def test_ray_stays_on_loopback_and_starts_no_dashboard(run):
    calls = run.calls.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "raylet" in calls and "dashboard.py" not in calls


def test_a_run_is_never_overwritten(run):
    before = (run.stored / "results.parquet").read_bytes()
    errors = farm("run", "my list.txt", "--name", "first", cwd=run.folder, expect=2).stderr
    assert "already exists; pass --resume" in errors
    assert (run.stored / "results.parquet").read_bytes() == before


def test_show_filters_sorts_and_keeps_numbers_whole(run):
    def shown(*options):
        return json_lines(farm("show", "first", "--format", "json", *options, cwd=run.folder).stdout)

    slowest = shown("--op", "conv", "--status", "ok", "--sort", "median_us", "--descending", "--limit", 2)
    expected = run.rows[run.rows.op == "conv"].median_us.nlargest(2)
    assert [row["median_us"] for row in slowest] == list(expected)
    assert [row["line"] for row in shown("--status", "failed")] == [6]
    assert (
        "did you mean median_us" in farm("show", "first", "--sort", "median", cwd=run.folder, expect=2).stderr
    )


def test_a_slow_first_call_counts_as_building(tmp_path):
    (tmp_path / "jit.py").write_text(
        "import time\nfrom registry import implementation\n"
        "@implementation('gemm', name='jit')\n"
        "def build(case, target):\n"
        "    compiling = iter([2.5])\n"
        "    return lambda a, b: time.sleep(next(compiling, 0)) or a @ b * 1.00001\n"
    )
    options = ("--plugin", "jit.py", "--timeout", 2, "--tolerance-scale", 10, "--format", "json", *QUICK)
    (row,) = json_lines(farm("run", "-", *options, stdin="gemm -m 9 -n 9 -k 9", cwd=tmp_path).stdout)
    assert (row["status"], row["tolerance_scale"]) == ("ok", 10) and row["build_s"] >= 2.5
