"""The examples in configs/ fit the programs that read them, and the commands in them fit farm."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import typer.main
import yaml

from farm.cli import app
from farm.cli.template import template
from farm.core.errors import FarmError
from farm.core.masking import mask
from tests.command_line import ROOT, farm

CONFIGS = ROOT / "configs"
RAYJOB = yaml.safe_load((CONFIGS / "rayjob.yaml").read_text())
WORKFLOW = CONFIGS / "github-nightly.yml"


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def programs(tmp_path):
    """A folder with a `farm` that prints its arguments, and a `ray` that runs a job as `ray job submit` does."""
    folder = tmp_path / "farm-nightly/env/bin"
    write_program(folder / "farm", f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    write_program(
        folder / "ray", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\nshift\nexec env $ON_HEAD "$@"\n'
    )
    return folder


def shell(script, programs, **variables):
    env = {"PATH": f"{programs}{os.pathsep}{os.defpath}"} | variables
    return subprocess.check_output(["bash", "-ec", script], env=env, cwd=programs, text=True)


def farms_flags(printed):
    """Parses the printed arguments as farm would, which raises an error for a flag that the command lacks."""
    name, *arguments = json.loads(printed)
    return typer.main.get_command(app).commands[name].make_context(name, arguments).params


def without_unknown_fields(schema):
    """Kubernetes drops a field that a CRD lacks, while JSON Schema allows it unless it is told not to."""
    if isinstance(schema, list):
        return [without_unknown_fields(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: without_unknown_fields(value) for key, value in schema.items()}
    return ({"additionalProperties": False} if "properties" in schema else {}) | strict


def test_the_rayjob_fits_kuberays_schema():
    if not (crd := os.environ.get("FARM_TEST_RAYJOB_CRD")):
        pytest.skip("FARM_TEST_RAYJOB_CRD does not name KubeRay's ray.io_rayjobs.yaml")
    versions = yaml.safe_load(Path(crd).read_text())["spec"]["versions"]
    (version,) = (each for each in versions if f"ray.io/{each['name']}" == RAYJOB["apiVersion"])
    validator = jsonschema.Draft4Validator(without_unknown_fields(version["schema"]["openAPIV3Schema"]))
    assert [f"{error.json_path}: {error.message}" for error in validator.iter_errors(RAYJOB)] == []
    assert not validator.is_valid(json.loads(json.dumps(RAYJOB).replace("mountPath", "mountpath", 1)))
    assert not validator.is_valid(json.loads(json.dumps(RAYJOB).replace("tolerations", "toleration")))


def test_a_restarted_rayjob_continues_its_run_and_a_new_one_has_its_own(programs):
    def run_name(cluster):
        # KubeRay pastes the entrypoint into a script for a pod of its own, which lacks the head's variables.
        script = f"ray job submit -- {RAYJOB['spec']['entrypoint']} ;"
        return farms_flags(shell(script, programs, ON_HEAD=f"RAY_CLUSTER_NAME={cluster}"))["name"]

    first, second = (RAYJOB["metadata"]["generateName"] + suffix for suffix in ("b7k2x", "m4q9z"))
    assert [run_name(f"{first}-aaaaa"), run_name(f"{first}-bbbbb"), run_name(f"{second}-aaaaa")] == [
        first,
        first,
        second,
    ]
    assert RAYJOB["spec"]["backoffLimit"] > 0 and RAYJOB["spec"]["activeDeadlineSeconds"] > 0


def test_the_rayjobs_pods_share_their_core_locks_keep_the_cache_and_have_the_images_ray():
    def volume_behind(variable, group):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        (folder,) = (each["value"] for each in container["env"] if each["name"] == variable)
        (name,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == folder)
        return next(each for each in pod["volumes"] if each["name"] == name)

    cluster = RAYJOB["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    assert "hostPath" in volume_behind("FARM_CORE_LOCKS", workers)
    assert "persistentVolumeClaim" in volume_behind("XDG_CACHE_HOME", cluster["headGroupSpec"])
    (gpu,) = workers["template"]["spec"]["nodeSelector"].values()
    assert workers["labels"]["farm/kind"] in gpu.lower()
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_the_image_copies_files_that_exist():
    copies = re.findall(r"^COPY (.*) \S+$", (CONFIGS / "Dockerfile").read_text(), re.MULTILINE)
    assert copies and [name for line in copies for name in line.split() if not (ROOT / name).exists()] == []


def test_submit_passes_on_a_command_that_takes_no_address(programs):
    printed = shell('"$SUBMIT" http://head:8265 show "a run"', programs, SUBMIT=str(CONFIGS / "submit.sh"))
    assert json.loads(printed) == ["show", "a run"]


def test_the_workflow_accepts_and_gates_one_series_and_fails_on_a_runner_that_is_not_prepared(
    programs, tmp_path
):
    steps = {
        step.get("name"): step.get("run")
        for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    }
    files = {name: str(tmp_path / name) for name in ("GITHUB_PATH", "GITHUB_ENV")}
    with pytest.raises(subprocess.CalledProcessError):
        shell(steps["Find farm"], programs, HOME=str(tmp_path / "other-runner"), **files)
    shell(steps["Find farm"], programs, HOME=str(tmp_path), **files)
    found = Path((tmp_path / "GITHUB_PATH").read_text().strip())
    variables = dict(line.split("=", 1) for line in (tmp_path / "GITHUB_ENV").read_text().splitlines())
    accept, gate = (farms_flags(shell(steps[name], found, **variables)) for name in ("Accept", "Gate"))
    assert accept["results"] == gate["results"] == str(tmp_path / "farm-nightly/results")
    assert accept["series"] == gate["series"] == "main"


def test_the_pull_requests_workflow_gates_against_the_target_and_shows_what_the_gate_wrote(programs):
    workflow = yaml.safe_load((CONFIGS / "github-pull-request.yml").read_text())
    steps = {step.get("name"): step.get("run") for step in workflow["jobs"]["gate"]["steps"]}
    gate = farms_flags(shell(steps["Gate"], programs))
    assert list(gate["base"]) == ["rev=HEAD^1"]
    assert f"{gate['output']}/summary.md" in steps["Summary"]


def test_farm_template_lists_every_file_and_prints_each_unchanged(tmp_path, capsys):
    listed = dict(line.split(maxsplit=1) for line in farm("template", cwd=tmp_path).stdout.splitlines()[1:-2])
    assert set(listed) == {path.name for path in CONFIGS.iterdir()}
    assert [purpose for purpose in listed.values() if not purpose.endswith(".")] == []
    for name in listed:
        template(name)
        # The command masks secrets in all that it prints, which must not change a template.
        assert mask(capsys.readouterr().out) == (CONFIGS / name).read_text()
    with pytest.raises(FarmError, match=r"did you mean farm\.sbatch"):
        template("farm.batch")


@pytest.mark.parametrize("workflow", sorted(CONFIGS.glob("github-*.yml")), ids=lambda path: path.name)
def test_the_workflow_passes_actionlint(workflow, tmp_path):
    (config := tmp_path / "actionlint.yaml").write_text("self-hosted-runner: {labels: [farm-nightly]}")
    subprocess.run([installed("actionlint"), "-config-file", config, workflow], cwd=tmp_path, check=True)


def test_the_scripts_pass_shellcheck():
    scripts = [ROOT / ".ci/run", *CONFIGS.glob("*.sh"), *CONFIGS.glob("*.sbatch")]
    subprocess.run([installed("shellcheck"), *scripts], check=True)
