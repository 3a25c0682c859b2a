"""Files, dialects, merging and limits."""

import gzip
import io
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from farm.core.errors import FarmError
from farm.core.manifest import InputFile
from farm.inputs import collector, lines
from farm.inputs.limits import MAX_EXCERPT, MAX_LINE, MAX_MESSAGES
from farm.inputs.reader import read_workload
from registry import catalog, parse_command, register_op

A = "conv -n 8 -c 4 -F 1"
B = "conv -n 4 -c 4 -F 1"


def test_cases_keep_their_first_place_and_sum_their_counts(read, tmp_path):
    read(f"# title\n\n{A}\nconv -c 4 \\\n -n 8\nconv -n x\n", "first.txt")
    read(f"{B}\n3\t{A}", "second.txt")
    workload = read_workload(["first.txt", tmp_path / "second.txt"], dialect="miopen")
    second = str(tmp_path / "second.txt")
    assert [(case.signature.direction, case.count, case.file, case.line) for case in workload.cases] == [
        ("fwd", 5, "first.txt", 3),
        ("bwd", 1, "first.txt", 4),
        ("wrw", 1, "first.txt", 4),
        ("fwd", 1, second, 1),
    ]
    assert workload.inputs == [InputFile("first.txt", 6, 2, 2, 1), InputFile(second, 2, 2, 0, 0)]
    assert all(parse_command(case.command) == (case.signature,) for case in workload.cases)


def test_max_batch_merges_what_it_makes_equal(read):
    (case,) = read(f"2\t{A}\n{B}", max_batch=2).cases
    assert (case.key, case.count, case.line) == (parse_command("conv -n 2 -c 4 -F 1")[0].key, 3, 1)
    assert "-n 2 " in case.command


@pytest.mark.parametrize(
    ("text", "dialect", "directions"),
    [
        ("conv -n 2", "miopen", 3),
        ("conv -n 2", "boo", 1),
        ("MIOpenDriver conv -n 2", "boo", 3),
        ("iree-boo-driver conv -n 2", None, 1),
        ("# dialect: boo\nconv -n 2", "miopen", 1),
        ("#Dialect: BOO\nconv -n 2\n# dialect: miopen\nconv -n 2", None, 3),
    ],
)
def test_driver_beats_dialect_line_beats_option(read, text, dialect, directions):
    workload = read(text, dialect=dialect)
    assert (len(workload.cases), workload.warnings) == (directions, [])


def test_an_unstated_dialect_warns_once_per_file_and_only_where_it_matters(read):
    read("# dialect: boo\nconv -n 2", "boo.txt")
    read(f"{A}\nconv -n 2 -F 3\ngemm -m 8 -k 4\nconv -n 2")
    warnings = read_workload(["boo.txt", "list.txt"]).warnings
    assert [warning.partition(" read as MIOpenDriver")[0] for warning in warnings] == ["list.txt:3:"]


@pytest.mark.parametrize("prefix", ["MIOpen: Command [LogCmdConvolution] ", "miopenConvolutionForward: "])
def test_ops_learn_that_a_line_was_logged(read, prefix):
    line = "./bin/MIOpenDriver conv -m trans -c 4 -k 2 -g 2 -F 1"
    assert [case.signature.out_channels for case in read(f"{line}\n{prefix}{line}").cases] == [2, 4]


def test_an_op_from_a_plugin_is_found(read, monkeypatch):
    conv = catalog.op_named("conv")
    monkeypatch.setattr(catalog, "_by_name", dict(catalog._by_name))
    monkeypatch.setattr(catalog, "_by_command", dict(catalog._by_command))
    assert not read("[rank0] blur -n 2 -F 1").cases
    register_op(replace(conv, name="blur", commands={"blur": "float32"}))
    assert len(read("[rank0] blur -n 2 -F 1").cases) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", f"\ufeff{A}\r\n{B}\r\n".encode()),
        ("a.txt", f"{A}\r{B}".encode()),
        ("a.log.gz", gzip.compress(f"{A}\n".encode()) + gzip.compress(B.encode())),
        ("a.log", b"caf\xe9 \x00\xff\n" + f"{A}\n{B}".encode()),
    ],
    ids=["bom-crlf", "cr", "gzip", "stray-bytes"],
)
def test_files_as_they_are_saved(read, monkeypatch, name, content):
    expected = [case.key for case in read(f"{A}\n{B}\n").cases]
    assert [case.key for case in read(content, name).cases] == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert [(case.key, case.file) for case in read_workload(["-"]).cases] == [
        (k, "<stdin>") for k in expected
    ]
    assert not sys.stdin.closed


def test_a_pipe_is_read_once_and_whole():
    reading, writing = os.pipe()
    os.write(writing, A.encode())
    os.close(writing)
    assert len(read_workload([f"/dev/fd/{reading}"]).cases) == 1
    os.close(reading)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", A.encode("utf-16"), "a.txt is UTF-16 .* iconv -f UTF-16 -t UTF-8 a.txt"),
        ("a.txt", A.encode("utf-16-be"), "a.txt is UTF-16BE"),
        ("a.txt", A.encode("utf-32"), "a.txt is UTF-32"),
        ("a.xlsx", b"PK\x03\x04...", "a.xlsx is not a text file"),
        ("a.gz", A.encode(), "a.gz is not a whole compressed file"),
        ("a.gz", gzip.compress(f"{A}\n".encode() * 9000)[:-20], "a.gz is not a whole compressed file"),
    ],
    ids=["utf-16", "unmarked", "utf-32", "zip", "not-gzip", "cut-gzip"],
)
def test_a_file_that_is_not_utf8_text_is_named(read, name, content, message):
    with pytest.raises(FarmError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "message"), [("gone.txt", "gone.txt: No such file"), ("", "is a directory")]
)
def test_a_bad_path_is_refused_before_anything_is_read(tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(A.encode())))
    with pytest.raises(FarmError, match=message):
        read_workload(["-", tmp_path / name])
    assert sys.stdin.read() == A


@pytest.mark.parametrize("options", [{"dialect": "miopn"}, {"max_batch": 0}])
def test_bad_options_are_refused(read, options):
    with pytest.raises(FarmError, match=r"did you mean miopen|1 or more"):
        read(A, **options)


def test_a_stray_byte_in_a_command_is_the_stated_cause(read):
    (rejection,) = read(b"conv -n\xa02 -F 1").rejected
    assert "not UTF-8" in rejection.cause


def test_a_file_with_no_commands_says_so(read):
    assert read("hello\nworld\n").warnings == ["list.txt: no commands found in 2 lines"]


@pytest.mark.parametrize("long", ["x" * 3 * MAX_LINE, "conv " + "-n 2 \\\n" * MAX_LINE + "-F 1"], ids=len)
def test_an_overlong_line_is_rejected_and_the_rest_is_read(read, long):
    workload = read(f"{A}\n{long}\n{B}")
    (rejection,) = workload.rejected
    assert (len(workload.cases), rejection.line, len(rejection.text)) == (2, 2, MAX_EXCERPT)
    assert workload.cases[1].line == long.count("\n") + 3


@pytest.mark.parametrize("piece", [b"x", b"-n 2 \\\n"])
def test_an_endless_line_ends_the_reading(monkeypatch, piece):
    class Endless(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            data = piece * (len(buffer) // len(piece))
            buffer[: len(data)] = data
            return len(data)

    monkeypatch.setattr(lines, "MAX_DISCARDED", 3 * MAX_LINE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    with pytest.raises(FarmError, match="<stdin>:1: the line is"):
        read_workload(["-"])


def test_messages_past_the_limit_are_counted(read):
    workload = read("".join(f"conv -n x\n{A} $V{index}\n" for index in range(MAX_MESSAGES + 5)))
    assert (len(workload.rejected), workload.inputs[0].rejected) == (MAX_MESSAGES, MAX_MESSAGES + 5)
    assert workload.warnings[MAX_MESSAGES:] == [
        "5 more warnings are not listed",
        "5 more rejected lines are not listed",
    ]


def test_too_many_cases_are_refused(read, monkeypatch):
    monkeypatch.setattr(collector, "MAX_CASES", 1)
    with pytest.raises(FarmError, match=r"list\.txt:3: over 1 distinct"):
        read(f"{A}\n{A}\n{B}")


def test_messages_hold_no_control_characters(read):
    (rejection,) = read("MIOpenDriver co\x07\x1b]nv -n 2").rejected
    assert (rejection.cause + rejection.text).isprintable()


def test_reading_imports_nothing_heavy(read):
    read(f"{A}\ngemm -m 4\ncnov -n 2\nhello")
    script = (
        "import sys, farm.inputs.reader as reader; assert reader.read_workload(['list.txt']).cases; "
        "sys.exit(str({'torch', 'ray', 'numpy', 'pandas', 'pyarrow'} & {*sys.modules} or '') or 0)"
    )
    path = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": path})


def test_a_fault_that_a_whole_sweep_shares_is_told_once(read):
    workload = read("conv -n {1..9} --nonsense 1\nconv -n {1..9} --nonsense 1\nconv -n {x,y,1}\n")
    assert [each.line for each in workload.rejected] == [1, 2, 3, 3]
