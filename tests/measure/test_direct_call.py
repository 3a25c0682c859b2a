"""Only the user's own function is timed, and no kernel gains from the conversions that are left out."""

import collections
import dataclasses
import functools
import itertools
import sys
import weakref
from unittest import mock

import pytest
import torch

import farm
from farm.kernels.devices.cpu.device import HostClock
from farm.kernels.kernel import Kernel
from farm.kernels.timer import Timed
from farm.measure.direct_call import DirectKernel, called_directly
from registry.problems.arguments import Template
from registry.problems.calling import Convention, users_call_of

Pair = collections.namedtuple("Pair", "total top")


@dataclasses.dataclass
class Weights:
    scale: torch.Tensor
    shift: torch.Tensor


class Options(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Bounds(tuple):
    def __new__(cls, low, high):
        return super().__new__(cls, (low, high))


def row():
    return torch.randn(4, 64)


FORMS = {
    "a number": (lambda x, scale: x * scale, lambda: (row(), 0.5)),
    "keywords": (lambda y, z=2, *, x: x * z - y, lambda: {"x": row(), "y": row()}),
    "a dict's subclass": (lambda x, options: x * options.scale, lambda: (row(), Options(scale=2))),
    "a tuple's subclass": (lambda x, bounds: x.clamp(*bounds), lambda: (row(), Bounds(0, 1))),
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


def test_names_that_run_code_keep_the_reading_of_a_result_inside_the_time(timed_modules):
    class Names:
        def __iter__(self):
            return iter(Pair._fields)

    class OddPair(tuple):
        _fields = Names()

    reference, inputs = FORMS["returns a namedtuple"]
    farm.check(lambda x: OddPair(reference(x)), reference, inputs, values="plain")
    assert converts_while_timed(timed_modules)


def test_an_answer_that_is_remembered_for_a_container_of_inputs_is_stale():
    reference, inputs = FORMS["a dataclass"]
    last = {}

    def remembers(x, w):
        if last.get("w") is not w:
            last.update(w=w, answer=reference(x, w))
        return last["answer"].clone()

    # Only a call of under 5 ms is audited in the same tensors, so the clock is fixed.
    with mock.patch.object(HostClock, "time", lambda self, call, loops: Timed(1e-5 * loops, call())):
        result = farm.check(remembers, reference, inputs, values="plain")
    assert result.status == "mismatch"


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


def test_a_direct_kernel_keeps_the_kernel_that_owns_its_files():
    kernel = Kernel(Convention(Template((), {}), 0).adapted(dict))
    direct, original = called_directly(kernel), weakref.ref(kernel)
    del kernel
    assert isinstance(direct, DirectKernel) and original() is not None


def test_a_wrapper_of_an_adapted_function_is_not_bypassed():
    adapted = Convention(Template((), {}), 0).adapted(dict)
    assert users_call_of(adapted).function is dict
    assert users_call_of(functools.wraps(adapted)(lambda: None)) is None


def test_a_subclass_of_dict_without_tensors_stays_as_it_is():
    def scaled(parts, options):
        return parts[0] * options["missing"]

    assert farm.check(scaled, scaled, lambda: ([row()], collections.defaultdict(lambda: 2.0)), values="plain")
