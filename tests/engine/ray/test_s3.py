"""Results in an S3-compatible server on loopback."""

import pytest

from farm import accept
from farm.core.errors import FarmError
from farm.store.location import open_location
from farm.store.runs.writing import RunWriter
from tests.command_line import QUICK, farm, json_lines
from tests.faults import healthy, write_list
from tests.local_s3 import local_s3
from tests.simulated_nights import Machine, gemms, verdicts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket():
    with local_s3() as uri_of:
        yield uri_of


def test_a_run_is_written_resumed_and_shown(cluster, bucket, tmp_path):
    cluster.add_node(), cluster.add_node()
    options = ("--address", cluster.address, "--results", bucket("runs"), "--name", "night 1", *QUICK)
    first = farm("run", write_list(tmp_path, healthy(10)), *options, cwd=tmp_path, env=cluster.env)
    farm("run", write_list(tmp_path, healthy(12)), *options, "--resume", cwd=tmp_path, env=cluster.env)

    shown = farm("show", "night 1", "--results", bucket("runs"), "--format", "json", cwd=tmp_path)
    assert [row["status"] for row in json_lines(shown.stdout)] == ["ok"] * 12
    run = open_location(bucket("runs")) / "night 1"
    assert run.names() == ["results.parquet", "run.json"]
    assert "hunter2" not in first.stdout + first.stderr + (run / "run.json").read().decode()
    assert "12 ok" in farm("show", run.address, cwd=tmp_path).stdout


def test_two_writers_cannot_share_a_run(bucket):
    first = RunWriter(open_location(bucket("shared")), resume=True)
    with pytest.raises(FarmError, match="is being written by process"):
        RunWriter(open_location(bucket("shared")), resume=True)
    first.close()


def test_a_missing_bucket_is_explained(bucket, tmp_path):
    listed = write_list(tmp_path, healthy(1))
    errors = farm("run", listed, "--results", bucket("runs", "absent"), cwd=tmp_path, expect=2).stderr
    assert "cannot write to s3://absent/runs" in errors and "hunter2" not in errors


def test_the_gate_keeps_its_history_in_a_bucket(bucket, tmp_path):
    machine = Machine(tmp_path, gemms(3))
    machine.results = bucket("nights")
    machine.night()
    machine.factors[1] = 2
    assert verdicts(machine.night(outputs=True, output=tmp_path / "ci")) == {1: "regressed"}
    assert 'id="history"' in (tmp_path / "ci/report.html").read_text()
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "ci").iterdir())
    assert len(accept(results=machine.results)) == 1
    assert machine.night().ok
