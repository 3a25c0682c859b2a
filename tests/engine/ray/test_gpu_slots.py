"""How GPUs are handed out, on a node with two rehearsal devices and a CPU."""

import json

import pytest

import farm as api
from tests import rehearsal
from tests.command_line import QUICK, farm, json_lines
from tests.faults import healthy, write_list

pytestmark = pytest.mark.slow


@pytest.fixture
def on_gpus(cluster, tmp_path):
    cluster.add_node(cpus=3, gpus=2, env=rehearsal.environment("cuda", gpus=2))
    return lambda *arguments: farm(*arguments, "--address", cluster.address, cwd=tmp_path, env=cluster.env)


def test_each_gpu_gets_a_slot_of_its_own_and_the_cpu_none(on_gpus, tmp_path):
    on_gpus("run", write_list(tmp_path, healthy(6)), "--name", "r", "--each-kind", *QUICK)
    rows = api.load(tmp_path / "results" / "r")
    assert rows[["status", "target", "device", "timer", "cache_state"]].values.tolist() == 6 * [
        ["ok", "cuda:sm_90_rehearsal", "Rehearsal of sm_90 on a CPU", "device_events", "cold"]
    ]
    environments = json.loads((tmp_path / "results" / "r" / "run.json").read_text())["environments"]
    assert sorted(each["device_id"] for each in environments.values()) == ["rehearsal-0", "rehearsal-1"]


def test_a_cache_is_filled_for_the_gpus_own_target(on_gpus, tmp_path):
    pytest.importorskip("iree.compiler")
    done = on_gpus(
        "cache",
        "build",
        write_list(tmp_path, healthy(2)),
        "--backend",
        "iree",
        "-o",
        "cache",
        "--format",
        "json",
    )
    assert [(row["status"], row["target"]) for row in json_lines(done.stdout)] == [
        ("ok", "cuda:sm_90_rehearsal")
    ] * 2


def test_a_node_whose_gpus_ray_did_not_count_stops_the_run(cluster, tmp_path):
    cluster.add_node(env=rehearsal.environment("rocm") | {"FARM_REHEARSAL_NO_LIBRARY": "1"})
    listed = write_list(tmp_path, healthy(1))
    done = farm("run", listed, "--address", cluster.address, cwd=tmp_path, env=cluster.env, expect=2)
    assert "amdsmi" in done.stderr
