"""How the cache's commands and `farm.load_kernel` treat a plugin's native code."""

import pytest
import torch
from typer.testing import CliRunner

import farm
from farm.cli.cache import app
from farm.commands.cache import build
from farm.commands.cache.request import open_request
from farm.core.candidate import Candidate
from farm.core.errors import FarmError
from farm.core.settings import Settings
from farm.kernels.building import recipe_for
from farm.kernels.devices.cpu.device import host_target
from farm.kernels.plugins import plugins_loaded
from farm.store.cache.findings import Finding
from farm.store.cache.folder import Cache
from registry import Unsupported
from tests.checks import only_case
from tests.files import write
from tests.kernels.native.builds import needs_gcc

pytestmark = needs_gcc

FILES = {
    "list.txt": "cached_twice --n 8\n",
    "factor.h": "#define FACTOR 2\n",
    "twice.c": """
#include "factor.h"
void twice(const float *x, float *out, long n) { for (long i = 0; i < n; i++) out[i] = FACTOR * x[i]; }
""",
    "plugin.py": """
import torch
import farm
from registry import problem

@problem(inputs=lambda n=8: (torch.randn(n),))
def cached_twice(x):
    return x + x

cached_twice.implementation(farm.native("twice.c"), name="c")
""",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, FILES))


def planned(*targets, **flags):
    with open_request(["list.txt"], targets, None, {"plugin": ["plugin.py"], **flags}) as request:
        return [(job.candidate.backend, job.candidate.implementation) for job in request.jobs]


def test_a_case_with_native_code_gets_a_compiler_only_if_one_is_named():
    assert planned() == planned("sm_90") == planned(backend="eager") == [("eager", "c")]
    assert planned(backend="inductor", implementation="reference") == [("inductor", "reference")]


def test_a_compiler_declines_native_code():
    with plugins_loaded(Settings(plugin=("plugin.py",))), pytest.raises(Unsupported, match="use eager"):
        recipe_for(only_case("cached_twice"), Candidate.of("inductor", "c", {}), host_target(), 1)


@pytest.mark.parametrize(("sources", "code"), [([], 0), (["list.txt", "--plugin", "plugin.py"], 1)])
def test_unproven_fails_only_if_sources_are_named(sources, code, monkeypatch):
    finding = Finding(status="ok", cache="unproven", backend="native", file="list.txt", command="c")
    for name in ("verify_entries", "verify_sources"):
        monkeypatch.setattr(build, name, lambda *_: [finding])
    assert CliRunner().invoke(app, ["verify", str(Cache.create("cache").root), *sources]).exit_code == code


def test_load_kernel_uses_the_stated_cache_and_never_the_build_of_an_older_header(tmp_path):
    def load():
        return farm.load_kernel("cached_twice --n 8", plugin="plugin.py", implementation="c", cache="cache")

    assert torch.equal(load()(torch.ones(8)), torch.full([8], 2.0))
    assert len(Cache(tmp_path / "cache").native.names()) == 1
    for text, reason in (("#define FACTOR 3", "is refused"), ("#error unfinished", "factor.h:1:2: error")):
        write(tmp_path, {"factor.h": text + "\n"})
        with pytest.raises(FarmError, match=reason):
            load()
