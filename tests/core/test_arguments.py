import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_origin

import pytest

import farm
from farm.commands.common import Files
from farm.core.arguments import WrongType, type_checked

FUNCTIONS = [each for name in farm.__all__ if inspect.isfunction(each := getattr(farm, name))]
PARAMETERS = [
    (function, name)
    for function in FUNCTIONS
    for name, each in inspect.signature(function).parameters.items()
    if function is not farm.capture
    and each.kind != each.VAR_KEYWORD
    and each.annotation not in (bool, "bool", Any)
]


@pytest.mark.parametrize("wrong", [object(), [None], b"bytes"], ids=["object", "list", "bytes"])
@pytest.mark.parametrize(("function", "name"), PARAMETERS, ids=lambda each: getattr(each, "__name__", each))
def test_a_wrong_type_is_named(function, name, wrong):
    required = {
        each.name: abs if get_origin(each.annotation) is Callable else "x"
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind != each.VAR_KEYWORD
    }
    with pytest.raises(WrongType, match=f"farm.{function.__name__}: {name} cannot be"):
        function(**required | {name: wrong})


def test_any_iterable_of_paths_passes_unspent():
    @type_checked
    def listed(files: Files):
        return list(files)

    for given in ({"a"}, (Path("a"),), iter(["a"])):
        assert list(map(str, listed(given))) == ["a"]
