"""Tests `farm check`."""

import os

import pytest

from tests.command_line import ROOT, farm, json_lines

PLUGIN = ("--plugin", ROOT / "tests/plugins/edge_faults.py", "--device", "cpu")
LISTED = "add_picked --rows 4 --width 64"


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    done = farm(
        *("check", "-", *PLUGIN, "--format", "json"),
        *("--implementation", "all"),
        cwd=folder,
        env={"HOME": str(folder), "XDG_CACHE_HOME": str(folder)},
        stdin=f"{LISTED}\nthird_column\ngemm -m 8 -n 8 -k 8\n",
        expect=1,
    )
    return done, {row["implementation"]: row for row in json_lines(done.stdout)}, folder


@pytest.mark.parametrize(
    ("name", "status", "command"),
    [
        ("honest", "ok", LISTED),
        ("refuses", "ok", LISTED),
        ("slices", "ok", "third_column --width 8"),
        ("wrong_after_a_whole_block", "mismatch", "add_picked --rows 1 --width 17"),
        ("wrong_when_wide", "mismatch", "add_picked --rows 1 --width 65537"),
        ("wrong_for_strided_indices", "mismatch", LISTED),
        ("wrong_by_crashing", "crash", "add_picked --rows 7 --width 64"),
        ("wrong_everywhere", "mismatch", LISTED),
        ("wrong_for_odd_k", "mismatch", "MIOpenDriver gemm -m 1 -n 1 -k 3"),
    ],
)
def test_a_row_names_the_case_that_fails(checked, name, status, command):
    row = checked[1][name]
    assert (row["status"], row["command"]) == (status, command), row["message"]


def test_a_row_says_what_failed(checked):
    rows = checked[1]
    assert rows["wrong_for_strided_indices"]["message"].startswith("with input index as every second element")
    assert "SIGSEGV" in rows["wrong_by_crashing"]["message"]
    assert rows["wrong_everywhere"]["smallest"] == "add_picked --rows 1 --width 1"


def test_only_a_users_kernel_gets_other_cases(checked):
    rows = checked[1]
    assert rows["reference"]["checked_cases"] == rows["torch"]["checked_cases"] == 1
    assert rows["honest"]["checked_cases"] > 50


def test_a_kernels_prints_stay_out_of_the_json_and_nothing_is_stored(checked):
    done, _, folder = checked
    assert "a kernel's own words" in done.stderr
    assert os.listdir(folder) == []


def test_a_hang_is_a_row(tmp_path):
    flags = ("--implementation", "hangs", "--build-timeout", 3)
    done = farm("check", "-", *PLUGIN, *flags, cwd=tmp_path, stdin="waiting", expect=1)
    assert "timeout  hangs  waiting\n  timed out after 3 s while making the first call" in done.stdout


def test_a_breakpoint_reads_the_keyboard(tmp_path):
    (tmp_path / "list.txt").write_text("waiting")
    done = farm(
        *("check", "list.txt", *PLUGIN, "--implementation", "stops_in_the_debugger"),
        cwd=tmp_path,
        env={"PYTHONBREAKPOINT": "pdb.set_trace"},
        stdin="p local_value + 1\n!sys = __import__('sys'); sys.breakpointhook = lambda: None\nc\n",
    )
    assert "(Pdb) 42" in done.stdout and done.stdout.endswith("1 ok\n")


@pytest.mark.parametrize(
    ("flags", "words"), [(("absent.txt",), "absent.txt"), (("-", "--target", "h100"), "such as gfx942")]
)
def test_a_usage_error_exits_with_2(tmp_path, flags, words):
    assert words in farm("check", *flags, cwd=tmp_path, expect=2).stderr


def test_tritons_stray_loads_and_overflows_are_found(tmp_path):
    pytest.importorskip("triton")
    done = farm(
        *("check", "-", "--plugin", ROOT / "tests/plugins/edge_faults_in_triton.py"),
        *("--device", "cpu", "--format", "json"),
        cwd=tmp_path,
        env={"TRITON_INTERPRET": "1"},
        stdin="double",
        expect=1,
    )
    rows = {row["implementation"]: row for row in json_lines(done.stdout)}
    assert rows["honest"]["status"] == "ok"
    assert rows["loads_past_the_end"]["command"] == "double --rows 1 --width 3"
    assert "past the end" in rows["loads_past_the_end"]["message"]
    assert rows["overflows"]["command"] == f"double --rows {2**26 + 1} --width 32"
    assert "32-bit" in rows["overflows"]["message"]
