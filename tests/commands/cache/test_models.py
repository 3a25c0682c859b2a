"""A user's own program under `torch.compile`."""

import os
import shutil
import subprocess
import sys

import pytest

from farm.commands.cache import inventory
from farm.core.errors import FarmError
from farm.inputs.models import Model
from farm.models import compiled_cache as models
from farm.store.cache.folder import Cache
from tests.command_line import farm
from tests.compilers import Launches

pytestmark = pytest.mark.slow

PROGRAM = """
import time
import torch
from registry import WIDTH  # the user's own

def make():
    model = torch.nn.Sequential(torch.nn.Linear(8, WIDTH), torch.nn.ReLU())
    return model.eval().requires_grad_(False), torch.ones(3, 8)

def stall():
    time.sleep(600)

def only_a_model():
    return make()[0]

if __name__ == "__main__":
    model, x = make()
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model)(x), model(x))
"""
# Part of Inductor's keys, so the printed settings must carry it along.
OPTION = {"TORCHINDUCTOR_VEC_ISA_OK": "1"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "program.py").write_text(PROGRAM)
    (folder / "registry.py").write_text("WIDTH = 16")
    return folder


@pytest.fixture(scope="module")
def launches(folder):
    return Launches(folder / "bin")


@pytest.fixture(scope="module")
def moved(folder, launches):
    done = farm("cache", "build", "program.py:make", "-o", "first", cwd=folder, env=launches.env | OPTION)
    assert "1 compiled" in done.stdout and "export TORCHINDUCTOR_CACHE_DIR=" in done.stdout
    assert "g++" in launches.take()
    return (folder / "first").rename(folder / "it's moved")


def test_the_program_launches_no_compiler_with_the_printed_settings(folder, launches, moved, tmp_path):
    settings = farm("cache", "env", moved, cwd=folder).stdout
    environment = os.environ | launches.env | {"TMPDIR": str(tmp_path)}
    script = f'{settings}exec "$0" program.py'
    subprocess.run(["sh", "-c", script, sys.executable], cwd=folder, env=environment, check=True)
    assert launches.take() == []
    assert "1 hit" in farm("cache", "verify", moved, "program.py:make", cwd=folder, env=launches.env).stdout


def test_damage_is_found_without_the_model_and_pruning_takes_the_unpacked_files_too(moved, tmp_path):
    cache = Cache(shutil.copytree(moved, tmp_path / "cache"))
    (name,) = cache.models.names()
    (library := next(cache.root.rglob("*.so"))).write_bytes(b"")
    finding = models.inspect_model(cache, name, 300)
    assert finding.cache == "damaged" and library.name in finding.message
    models.unpack(cache, cache.models.read(name))
    assert library.stat().st_size
    (mine := cache.root / "torch/mine.py").write_text("mine")
    inventory.prune(cache, stale=(), unused_days=None, most_bytes=0, dry_run=False)
    assert [path for path in cache.root.rglob("*") if path.is_file()] == [mine]


@pytest.mark.parametrize(
    ("factory", "seconds", "status", "words"),
    [("only_a_model", 300, "error", "not (model, inputs)"), ("stall", 1, "timeout", "--build-timeout")],
)
def test_a_faulty_factory_is_a_failure_with_its_cause(folder, tmp_path, factory, seconds, status, words):
    finding = models.build_model(Cache(tmp_path), Model(str(folder / "program.py"), factory), None, seconds)
    assert finding.status == status and words in finding.message
    assert not list(tmp_path.iterdir())


def test_a_factory_that_does_not_exist_is_a_mistake_in_the_command(folder, tmp_path):
    with pytest.raises(FarmError, match="no function named typo"):
        models.build_model(Cache(tmp_path), Model(str(folder / "program.py"), "typo"), None, 300)
