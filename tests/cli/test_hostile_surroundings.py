"""Full disks, closed pipes, frozen stores and plugins that raise give a message, and farm ends."""

import csv
import io
import signal
import subprocess
import sys

import pytest

from farm.cli.options import Format
from farm.cli.terminal import print_records
from tests.command_line import farm, farm_argv, process_options

LINE = "MIOpenDriver gemm -m 4 -n 4 -k 4\n"


@pytest.mark.parametrize(("redirection", "code"), [(">/dev/full", 2), (">&-", 0), (">/dev/full 2>&1", 2)])
def test_output_that_cannot_be_written(tmp_path, redirection, code):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *farm_argv(["parse", "-"])]
    done = subprocess.run(command, input=LINE, capture_output=True, **process_options(tmp_path, None))
    assert done.returncode == code
    assert "Traceback" not in done.stderr
    assert ("No space left" in done.stderr) == (redirection == ">/dev/full")


def test_a_carriage_return_stays_in_its_csv_cell(capsys):
    print_records(["message", "line"], [{"message": "a\rb", "line": 1}], Format.CSV)
    printed = capsys.readouterr().out
    assert list(csv.reader(io.StringIO(printed, newline=""))) == [["message", "line"], ["a\rb", "1"]]
    assert "\r\n" not in printed


@pytest.mark.slow
def test_ctrl_c_ends_farm_while_native_code_holds_it(tmp_path):
    """Locking a mutex twice blocks as a client of a frozen store does: no signal ends the wait."""
    program = """
import ctypes, farm.cli
def frozen(**_):
    mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(mutex)
    print(flush=True)
    libc.pthread_mutex_lock(mutex)
farm.cli.app = frozen
farm.cli.main()
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, **process_options(tmp_path, None)
    ) as running:
        try:
            running.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                running.wait(0.5)
            running.send_signal(signal.SIGINT)
            assert running.wait(30) == 130
        finally:
            running.kill()


@pytest.mark.parametrize("raised", ["KeyError('x')", "SystemExit(0)"])
def test_what_a_plugin_raises_in_the_coordinator_is_a_message(tmp_path, raised):
    (tmp_path / "p.py").write_text(f"""
from dataclasses import replace
from registry import register_op
from registry.catalog import op_named
def parse(*_):
    raise {raised}
register_op(replace(op_named("gemm"), name="mine", commands={{"mine": "fp32"}}, parse=parse))
""")
    done = farm("parse", "-", "--plugin", "p.py", cwd=tmp_path, stdin="MIOpenDriver mine -m 4\n", expect=None)
    assert done.returncode in (1, 2)
    assert "p.py:6" in done.stderr or "KeyError" in done.stderr
