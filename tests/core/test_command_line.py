"""Tests the commands that farm prints to run a case again."""

import subprocess

import pytest

from farm.core.command_line import reproducer
from farm.core.config import resolve
from farm.core.manifest import RunSetup


def reproducer_of(command="gemm", **flags):
    row = {"command": command, "target": "cpu", "backend": "eager", "implementation": None}
    return reproducer(row, RunSetup(settings=resolve(None, flags), environments={}, inputs=[]))


@pytest.mark.parametrize("command", ["op --name 'it'", r"op --name 'a\tb\\c\c'"])
def test_the_case_reaches_farm_unchanged(command):
    script = f"farm() {{ cat; }}; {reproducer_of(command)}"
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{command}\n"


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ({}, "--device cpu"),
        ({"timeout": 30}, "--timeout 30.0"),
        ({"timeout": 30, "build_timeout": 600}, "--timeout 30.0 --build-timeout 600.0"),
    ],
)
def test_the_limit_on_a_first_call_is_reproduced(flags, ending):
    assert reproducer_of(**flags).endswith(ending)


@pytest.mark.parametrize(
    ("status", "message", "flags", "verb"),
    [
        ("mismatch", "wrong", {}, "check"),
        ("crash", "died while checking", {}, "check"),
        ("ok", None, {}, "run"),
        ("out_of_memory", "too large", {}, "run"),
        ("mismatch", "right at first, but wrong on checked call 90", {}, "run"),
        ("mismatch", "wrong", {"address": "auto"}, "run"),
        ("mismatch", "wrong", {"timer": "graph"}, "run"),
    ],
)
def test_farm_check_is_the_reproducer_wherever_it_shows_the_failure(status, message, flags, verb):
    row = {"command": "gemm", "target": "cpu", "backend": "eager", "implementation": None}
    run = RunSetup(settings=resolve(None, flags), environments={}, inputs=[])
    assert f"| farm {verb} - " in reproducer(row | {"status": status, "message": message}, run)
