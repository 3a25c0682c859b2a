"""The Python functions take commands as strings, beside the names of files."""

from pathlib import Path

import pytest

import farm

SMALL, LARGE = "gemm -m 4 -n 4 -k 4", "gemm -m 8 -n 8 -k 8"


@pytest.mark.parametrize("given", [[SMALL, LARGE], f"{SMALL}\n{LARGE}", [f"{SMALL}\n", LARGE]])
def test_strings_give_what_a_file_of_their_lines_gives(tmp_path, given):
    (tmp_path / "list.txt").write_text(f"{SMALL}\n{LARGE}\n")
    from_file, workload = farm.parse(tmp_path / "list.txt"), farm.parse(given)
    assert [case.key for case in workload.cases] == [case.key for case in from_file.cases]
    assert [(case.file, case.line) for case in workload.cases] == [("<commands>", 1), ("<commands>", 2)]
    assert not workload.warnings


def test_a_file_is_read_even_if_its_name_looks_like_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(SMALL).write_text(f"{LARGE}\n")
    assert [case.count for case in farm.parse([SMALL, LARGE]).cases] == [2]


def test_a_bad_command_is_rejected():
    (rejection,) = farm.parse([SMALL, "gemm -m x"]).rejected
    assert (rejection.file, rejection.line) == ("<commands>", 2)


@pytest.mark.parametrize("name", ["lsit.txt", "conv", "my shapes", "gemm shapes -v2.txt", "a/b", Path(SMALL)])
def test_a_mistyped_name_is_a_missing_file(name):
    with pytest.raises(farm.FarmError, match=r"cannot read .*No such file"):
        farm.parse(name)


def test_a_problem_needs_no_flags():
    plugin = Path(__file__).parents[2] / "examples/fused_problem.py"
    assert len(farm.parse("gated_norm", plugin=[plugin]).cases) == 1
