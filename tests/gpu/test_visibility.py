"""Which of a machine's GPUs a run takes, and that it never takes the CPUs in their place."""

import json
import os

import pytest

from farm.host import gpus
from tests import rehearsal
from tests.command_line import QUICK, farm, json_lines
from tests.faults import healthy, write_list

pytestmark = pytest.mark.slow

CUDA, HIP, ROCR = gpus.CUDA_VISIBLE, gpus.HIP_VISIBLE, gpus.ROCR_VISIBLE


@pytest.fixture
def machine(monkeypatch):
    def set_up(vendor, variables):
        monkeypatch.setattr(gpus, "DEVICE_FILES", {vendor: os.devnull} if vendor else {})
        monkeypatch.setattr(os, "environ", variables)

    return set_up


@pytest.mark.parametrize(
    ("variables", "hip"),
    [
        ({}, None),
        ({HIP: "3", CUDA: "1"}, "3"),
        ({CUDA: "2,5"}, "2,5"),
        ({ROCR: "4,6"}, "0,1"),
        ({ROCR: "4,6", CUDA: "4,6"}, "0,1"),
        ({ROCR: "4,6", CUDA: "1"}, "1"),
        ({ROCR: ""}, ""),
    ],
)
def test_on_amd_each_variable_becomes_the_one_that_ray_reads(machine, variables, hip):
    machine("rocm", variables)
    assert (variables | gpus.visibility_for_ray()).get(HIP) == hip


@pytest.mark.parametrize(
    ("vendor", "variables", "fix"),
    [
        ("rocm", {}, "amdsmi"),
        ("cuda", {CUDA: "1"}, "nvidia-smi"),
        ("rocm", {CUDA: ""}, None),
        ("cuda", {CUDA: "-1"}, None),
        (None, {}, None),
    ],
)
def test_gpus_that_the_user_hid_are_not_missed(machine, vendor, variables, fix):
    machine(vendor, variables)
    assert fix in gpus.uncounted_gpus() if fix else gpus.uncounted_gpus() is None


@pytest.mark.parametrize(
    ("vendor", "variables", "taken"),
    [("cuda", {CUDA: "3"}, 3), ("rocm", {CUDA: "2"}, 2), ("rocm", {ROCR: "1"}, 1)],
)
def test_only_the_visible_gpus_get_slots(tmp_path, vendor, variables, taken):
    env = rehearsal.environment(vendor, gpus=4) | variables
    (diagnosis,) = json_lines(farm("doctor", "--format", "json", cwd=tmp_path, env=env).stdout)
    assert [slot["device_id"] for slot in diagnosis["slots"]] == [f"rehearsal-{taken}"]


def test_an_amd_machine_without_amdsmi_is_an_error(tmp_path):
    env = rehearsal.environment("rocm") | {"FARM_REHEARSAL_NO_LIBRARY": "1"}
    done = farm("run", write_list(tmp_path, healthy(1)), *QUICK, cwd=tmp_path, env=env, expect=2)
    assert "amdsmi" in done.stderr and "--device cpu" in done.stderr
    assert not list(tmp_path.glob("results/*"))


def test_the_kuberay_job_asks_for_a_token_and_labels_its_group():
    yaml = pytest.importorskip("yaml")
    from tests.command_line import ROOT

    spec = yaml.safe_load((ROOT / "configs/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    (group,) = spec["workerGroupSpecs"]
    assert spec["authOptions"] == {"mode": "token"}
    assert "farm/kind" in group["labels"] and "labels" not in json.dumps(group["rayStartParams"])
