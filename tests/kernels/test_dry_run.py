"""A cache key follows the values that a function reads only when it is called."""

import functools
import os

import pytest
import torch

from farm.kernels.backend import Program
from farm.kernels.dry_run import dry_run
from farm.kernels.fingerprint import fingerprint
from tests.checks import only_case


def digest(function):
    return fingerprint(dry_run(Program(only_case("gemm -m 2 -n 2 -k 2"), function), "cpu"))


def by_number(read):
    return lambda a, b: a @ b * read()


def by_new_tensor(read):
    return lambda a, b: a @ b * torch.tensor([read()], device=a.device)


def by_cached_tensor(read):
    table = functools.cache(lambda: torch.full((2,), read()))
    return lambda a, b: torch.empty(2, 2).copy_(a @ b * table())


def by_branch(read):
    return lambda a, b: a @ b if read() == 1 else b @ a


def by_triton_launch(read):
    triton = pytest.importorskip("triton")

    class Kernel(triton.runtime.KernelInterface):
        def run(self, *arguments, **options):
            raise AssertionError("a dry run launches nothing")

    return lambda a, b: [Kernel()[1,](a, b, scale) for scale in (1, read())]


@pytest.mark.parametrize("make", [by_number, by_new_tensor, by_cached_tensor, by_branch, by_triton_launch])
def test_another_value_gives_another_digest_and_the_same_value_the_same(make, monkeypatch):
    def read():
        return float(os.environ["SCALE"])

    monkeypatch.setenv("SCALE", "1")
    function = make(read)
    first = digest(function)
    assert digest(function) == digest(make(read)) == first
    monkeypatch.setenv("SCALE", "3")
    assert digest(make(read)) != first


def test_native_code_never_gets_an_address_without_memory():
    addresses = []
    digest(lambda a, b: addresses.append((a @ b).data_ptr()))
    assert addresses == []
