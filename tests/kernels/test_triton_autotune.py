"""Unmodified autotuned kernels, through Triton's interpreter and its real compiler."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import farm as api
from farm.core.candidate import Candidate
from farm.kernels.building import build, recipe_for
from farm.kernels.plugins import plugins_loaded
from farm.kernels.triton.knobs import widen_configs
from farm.store.cache.folder import Cache
from registry import Target, Unsupported
from tests.checks import only_case
from tests.command_line import QUICK, ROOT, farm
from tests.databases import entry, write_database

pytestmark = pytest.mark.slow

triton = pytest.importorskip("triton")

PLUGIN = str(ROOT / "tests" / "plugins" / "autotuned.py")
# Stock Triton on a stub of its own. It imports nothing of farm's, and the kernel's file gets a hollow registry.
STOCK = """
import json, runpy, sys, types, torch, triton
from unittest import mock
from triton.backends.compiler import GPUTarget

benchmarks, grids, driver = [], [], mock.Mock()
driver.get_current_target.return_value = GPUTarget(*json.loads(sys.argv[2]))
driver.get_benchmarker.return_value = lambda call, **_: benchmarks.append(call) or [1.0] * 3
driver.utils.get_device_properties.return_value = {"max_shared_mem": 65536}
driver.utils.load_binary.return_value = None, 0, 0, 0, 1024
driver.launcher_cls.return_value = lambda x, *_: grids.append(x)
triton.runtime.driver.set_active(driver)
sys.modules["registry"] = mock.Mock()
kernel = runpy.run_path(sys.argv[1])["doubling"]
found = []
for size in (1000, 2000):
    kernel[lambda config: (triton.cdiv(size, config["BLOCK"]),)](torch.ones(size), torch.ones(size), size)
    found.append([len(benchmarks), grids[-1]])
assert "farm" not in sys.modules
print(json.dumps(found))
"""


def knob(block):
    return {"triton.doubling": f"BLOCK={block};num_stages=3;num_warps=4"}


def test_every_config_is_checked_and_none_is_ranked_under_the_interpreter(tmp_path):
    options = ("--plugin", PLUGIN, "--name", "t", "--device", "cpu", *QUICK)
    report = farm("tune", "-", *options, stdin="doubled", cwd=tmp_path, env={"TRITON_INTERPRET": "1"}).stdout
    rows = api.load(tmp_path / "results/t").query("config != '{}'")
    assert sorted(zip(rows.config, rows.status, strict=True)) == sorted(
        (json.dumps(knob(block)), status)
        for block, status in {64: "ok", 32: "mismatch", 16: "crash", 128: "ok", 256: "ok"}.items()
    )
    assert set(rows[rows.status == "ok"].timer) == {"interpreter"}
    assert "1 case: 1 only checked" in report
    with pytest.raises(api.FarmError, match="nothing to export"):
        api.export(tmp_path / "results/t", tmp_path / "tuning.json")


def test_a_knob_that_steers_no_kernel_gets_no_time(tmp_path):
    options = ("--plugin", PLUGIN, "--implementation", "mine", "--knob", "triton.BLOCK=256", "--name", "r")
    farm(
        "run", "-", *options, "--device", "cpu", stdin="doubled", cwd=tmp_path, env={"TRITON_INTERPRET": "1"}
    )
    (row,) = api.load(tmp_path / "results/r").itertuples()
    assert row.status == "unsupported"
    assert row.message.endswith("it has triton.doubling")


def test_a_widened_config_has_the_hook_of_the_one_that_it_came_from():
    from farm.kernels.triton.steering import config_from

    configs = [triton.Config({"SPLIT": 1}), triton.Config({"SPLIT": 4}, pre_hook=print)]
    config = config_from(SimpleNamespace(configs=configs), "SPLIT=4;num_stages=3;num_warps=16")
    assert (config.kwargs, config.num_warps, config.pre_hook) == ({"SPLIT": 4}, 16, print)


@pytest.mark.parametrize(
    ("target", "stub"), [("cuda:sm_90", ["cuda", 90, 32]), ("rocm:gfx942", ["hip", "gfx942", 64])]
)
def test_stock_triton_launches_the_exported_winner_without_a_benchmark(target, stub, tmp_path):
    with plugins_loaded([PLUGIN]):
        winner = entry("doubled --size 1000", knob(256), implementation="mine", target=target)
    database = write_database(tmp_path / "db.json", winner)
    with pytest.raises(api.FarmError, match="pass its --plugin"):
        api.export(database, tmp_path / "cache", format="triton-cache")
    api.export(database, tmp_path / "cache", format="triton-cache", plugin=[PLUGIN])
    env = os.environ | {"TRITON_CACHE_AUTOTUNING": "1", "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", STOCK, PLUGIN, json.dumps(stub)], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    tuned, other = json.loads(done.stdout)
    assert tuned == [0, 4]
    assert other[0] == 4


def test_compiling_ahead_finds_equal_binaries_and_configs_that_cannot_launch(tmp_path, monkeypatch):
    from farm.kernels.triton import stub_driver

    def built(config):
        candidate = Candidate.of("eager", "tiled", {"triton.squaring": f"{config};num_warps=4"})
        return build(
            recipe_for(only_case("squared"), candidate, Target("cuda", "sm_80"), 1), Cache(tmp_path / "farm")
        )

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setitem(stub_driver._SHARED_MEMORY, "sm_80", 16)
    with plugins_loaded([PLUGIN]):
        first, same, other = map(
            built, ("TILE=16;num_stages=3", "TILE=16;num_stages=2", "TILE=32;num_stages=3")
        )
        assert first.digest == same.digest != other.digest
        with pytest.raises(Unsupported, match=r"cannot launch.*shared memory"):
            built("TILE=128;num_stages=3")
        # A GPU's slot has only what loading put into its own cache.
        monkeypatch.setattr("triton.backends.nvidia.compiler.CUDABackend.add_stages", None)
        with stub_driver.use_stub_driver(Target("cuda", "sm_80")) as stub:
            other.function(*stub_driver.stand_in_inputs(only_case("squared")))
    assert len(stub.launches) == 1


def test_widening_varies_only_the_options_that_a_config_has():
    wider = {"triton.num_warps": [4, 8], "triton.OTHER": [1]}
    assert widen_configs(["A=1;num_warps=4", "A=2;num_warps=4"], wider) == tuple(
        f"A={a};num_warps={warps}" for warps in (4, 8) for a in (1, 2)
    )
