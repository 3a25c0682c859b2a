"""Only the user's own function is timed, and no kernel gains from the conversions that are left out."""

import collections
import dataclasses
import functools
import itertools
import sys

import pytest
import torch

import farm
from farm.kernels.devices.cpu.device import HostClock
from registry.problems.arguments import Template
from registry.problems.calling import Convention, users_call_of

Pair = collections.namedtuple("Pair", "total top")


@dataclasses.dataclass
class Weights:
    scale: torch.Tensor
    shift: torch.Tensor


def row():
    return torch.randn(4, 64)


FORMS = {
    "a number": (lambda x, scale: x * scale, lambda: (row(), 0.5)),
    "keywords": (lambda y, z=2, *, x: x * z - y, lambda: {"x": row(), "y": row()}),
    "a list": (lambda parts: torch.cat(parts), lambda: ([row(), row()],)),
    "a dataclass": (lambda x, w: x * w.scale + w.shift, lambda: (row(), Weights(row(), row()))),
    "a module": (lambda x, layer: layer(x), lambda: (row(), torch.nn.Linear(64, 8))),
    "returns a dict": (lambda x: {"total": x.sum(1), "top": x.amax(1)}, lambda: (row(),)),
    "returns a namedtuple": (lambda x: Pair(x.sum(1), x.amax(1)), lambda: (row(),)),
    "returns a dataclass": (lambda x: Weights(x * 2, x + 1), lambda: (row(),)),
    "updates an input": (lambda x, y: x.add_(y), lambda: (row(), row())),
}


@pytest.fixture
def timed_modules(monkeypatch):
    """Collects the modules whose Python code runs inside a timed call."""
    modules, time = set(), HostClock.time

    def watched(self, call, loops):
        sys.setprofile(lambda frame, event, _: event == "call" and modules.add(frame.f_globals["__name__"]))
        try:
            return time(self, call, loops)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(HostClock, "time", watched)
    return modules


def converts_while_timed(modules):
    assert __name__ in modules
    return any(name.startswith(("registry.", "farm.measure")) for name in modules)


@pytest.mark.parametrize("form", FORMS)
def test_no_conversion_is_timed(form, timed_modules):
    function, inputs = FORMS[form]
    assert farm.check(function, function, inputs, values="plain")
    assert not converts_while_timed(timed_modules)


def test_a_wrong_structure_on_a_later_call_is_still_a_mismatch():
    reference, inputs = FORMS["returns a dict"]
    calls = itertools.count()

    def renames(x):
        return reference(x) if next(calls) < 3 else {"sum": x.sum(1), "top": x.amax(1)}

    result = farm.check(renames, reference, inputs)
    assert result.status == "mismatch" and "has the names ['sum', 'top']" in result.message


def pops(parts):
    return torch.cat([parts.pop(0), parts.pop(0)])


def replaces_a_field(x, w):
    w.scale = w.scale * x
    return w.scale + w.shift


@pytest.mark.parametrize(("kernel", "form"), [(pops, "a list"), (replaces_a_field, "a dataclass")])
def test_a_function_that_uses_up_its_arguments_gets_new_ones(kernel, form):
    assert farm.check(kernel, *FORMS[form], values="plain")


class LazyDict(dict):
    def __init__(self, x):
        super().__init__(total=None, top=None)
        self.x = x

    def __getitem__(self, name):
        return self.x.sum(1) if name == "total" else self.x.amax(1)


class LazyPair(Pair):
    def __iter__(self):
        return iter((self.total.sum(1), self.top.amax(1)))


class LazyWeights(Weights):
    def __init__(self, x):
        self.x = x

    scale, shift = property(lambda self: self.x * 2), property(lambda self: self.x + 1)


LAZY = {
    "returns a dict": LazyDict,
    "returns a namedtuple": lambda x: LazyPair(x, x),
    "returns a dataclass": LazyWeights,
}


@pytest.mark.parametrize("form", LAZY)
def test_a_result_that_computes_when_it_is_read_is_read_inside_the_time(form, monkeypatch):
    time, results = HostClock.time, []

    def watched(self, call, loops):
        timed = time(self, call, loops)
        results.append(timed.result)
        return timed

    monkeypatch.setattr(HostClock, "time", watched)
    assert farm.check(LAZY[form], LAZY[form], FORMS[form][1], values="plain")
    assert {(type(result), *map(type, result)) for result in results} == {(tuple, torch.Tensor, torch.Tensor)}


@pytest.mark.parametrize("form", LAZY)
def test_a_result_that_turns_lazy_after_the_first_call_is_refused(form):
    reference, inputs = FORMS[form]
    calls = itertools.count()
    result = farm.check(lambda x: (LAZY[form] if next(calls) > 3 else reference)(x), reference, inputs)
    assert result.status == "mismatch" and "could compute when it is read" in result.message


def test_a_wrapper_of_an_adapted_function_is_not_bypassed():
    adapted = Convention(Template((), {}), 0).adapted(dict)
    assert users_call_of(adapted).function is dict
    assert users_call_of(functools.wraps(adapted)(lambda: None)) is None
