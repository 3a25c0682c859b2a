"""A program that was written against a release keeps working."""

import json

import pytest

from tests.command_line import ROOT
from tests.public_api import public_api

RELEASED = [
    pytest.param(name, then, id=f"{file.stem} {name}")
    for file in sorted(ROOT.glob("tests/fixtures/api-v*.json"))
    for name, then in json.loads(file.read_text()).items()
]


@pytest.fixture(scope="module")
def today():
    return public_api()


def assert_takes_the_same_calls(then, now):
    def positional(parameters):
        return [each for each in parameters if "POSITIONAL" in each[1]]

    required = [each[:2] for each in then if each[2] == "required"]
    now = [[*each[:2], "required"] if each[:2] in required else each for each in now]  # it may gain a default
    assert positional(now)[: len(positional(then))] == positional(then)
    assert [each for each in then if each not in now] == []
    assert [each for each in now if each not in then and each[2] == "required" and "VAR" not in each[1]] == []


@pytest.mark.parametrize(("name", "then"), RELEASED)
def test_what_was_public_still_is(today, name, then):
    now = today[name]
    assert set(then.get("members", ())) <= set(now.get("members", ()))
    assert_takes_the_same_calls(then.get("parameters", []), now.get("parameters", []))
    for method, parameters in then.get("methods", {}).items():
        assert_takes_the_same_calls(parameters, now["methods"][method])
