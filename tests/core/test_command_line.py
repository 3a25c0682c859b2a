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
