"""Small native builds for the tests of the builder."""

import ctypes
import platform
import shutil
from pathlib import Path

import pytest

from farm.kernels.native.compiling.build import built_library
from farm.kernels.native.context import building_for
from farm.kernels.native.description import NativeBuild, SourceText
from farm.store.cache.folder import Cache
from registry import Target

CPU = Target("cpu", f"{platform.machine().lower()}-default")
needs_gcc = pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("g++")), reason="no GCC")


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def of_text(name, text, **fields):
    return NativeBuild(name="k", sources=(SourceText(name, text),), **fields)


def of_folder(folder, **fields):
    return NativeBuild(name="k", sources=(Path("src/k.c"),), base_folder=folder, **fields)


def outcome(build):
    """Returns the value of the library's function `f`, and whether the cache had the library."""
    library = built_library(build)
    return ctypes.CDLL(library.path).f(), library.was_cached


@pytest.fixture
def cache(tmp_path, monkeypatch):
    for variable in ("CC", "CXX", "CPATH"):
        monkeypatch.delenv(variable, raising=False)
    (scratch := tmp_path / "scratch").mkdir()
    with building_for(cache=Cache.create(tmp_path / "cache"), target=CPU, scratch=scratch) as building:
        yield building.cache
