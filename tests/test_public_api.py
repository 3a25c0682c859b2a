"""A program that was written against a release keeps working."""

import json

import pytest

from tests.command_line import ROOT
from tests.public_api import documented_part, public_api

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
        return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]

    # A parameter that was required may gain a default.
    required = [[name, kind] for name, kind, default in then if default == "required"]
    now = [[name, kind, "required" if [name, kind] in required else default] for name, kind, default in now]
    assert positional(now)[: len(positional(then))] == positional(then)
    assert [parameter for parameter in then if parameter not in now] == []
    added = [parameter for parameter in now if parameter not in then]
    assert [name for name, kind, default in added if default == "required" and "VAR" not in kind] == []


@pytest.mark.parametrize(("name", "then"), RELEASED)
def test_what_was_public_still_is(today, name, then):
    now = today[name]
    for names in ("members", "bases", "flags"):
        assert set(then.get(names, ())) <= set(now.get(names, ()))
    if "parameters" in then:
        assert_takes_the_same_calls(then["parameters"], now["parameters"])
    for method, parameters in then.get("methods", {}).items():
        assert_takes_the_same_calls(parameters, now["methods"][method])


def test_the_manual_shows_every_pinned_member():
    pins = [released.values for released in RELEASED]
    assert pins and [name for name, then in pins if documented_part(name, then) != then] == []
