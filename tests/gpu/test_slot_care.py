"""A real supervisor and its processes on the rehearsal device: who uses the GPU, its memory and its files."""

import contextlib
import io
import json
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from farm.core.candidate import Candidate
from farm.core.jobs import CaseJob, Launch
from farm.core.settings import Settings
from farm.engine.messages import Batch, SlotReady, SlotSetup
from farm.engine.pairs import Pair, SideCode, SideKernel
from farm.engine.worker.supervisor import Supervisor
from farm.host import numa
from farm.host.cores import CoreClaim
from farm.kernels.plugin_sources import plugin_files
from registry.implementations import temporary_registrations
from tests import rehearsal
from tests.checks import only_case
from tests.faults import gemm
from tests.rehearsal import driver

with temporary_registrations():
    from tests.plugins import gpu_probe

pytestmark = pytest.mark.slow

PLUGINS = tuple(plugin_files([gpu_probe.__file__]))
PROBE = Candidate("eager", "probe")
DATABASE = "gfx942130.HIP.rehearsal.ufdb.txt"
# Without regard to NUMA, a slot takes this CPU last.
NEAR_CPU = min(os.sched_getaffinity(0))


@contextlib.contextmanager
def started_slot(vendor, folder, **variables):
    """Yields a slot on a machine with two NUMA nodes, whose GPU is attached to the second."""
    for path in ("driver", "devices/system/node/node0", f"devices/system/node/node1/cpu{NEAR_CPU}"):
        (folder / path).mkdir(parents=True)
    (folder / "bus/pci/devices/0000:1a:00.0").mkdir(parents=True)
    (folder / "bus/pci/devices/0000:1a:00.0/numa_node").write_text("1\n")
    variables |= rehearsal.environment(vendor) | {
        driver.FOLDER_VARIABLE: folder / "driver",
        "FARM_REHEARSAL_SYSFS": folder,
        "PROBE_FOLDER": folder,
    }
    settings = Settings(device="gpu", l2="warm", min_time=0, max_time=0, min_samples=gpu_probe.VISIT_CALLS)
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as cleanup:
        for name, value in variables.items():
            patch.setenv(name, str(value))
        patch.setattr(numa, "SYSFS", folder)
        # Other tests may hold the cores.
        patch.setattr(CoreClaim, "_try", lambda claim, cpu: claim._held.update({cpu: contextlib.ExitStack()}))
        supervisor = Supervisor()
        cleanup.callback(supervisor.stop)
        ready = supervisor.start(SlotSetup(settings=settings, plugins=PLUGINS, device="gpu", cache=None))
        assert isinstance(ready, SlotReady), ready
        yield SimpleNamespace(
            vendor=vendor, folder=folder, supervisor=supervisor, environment=ready.environment
        )


@pytest.fixture(scope="module", params=rehearsal.VENDORS)
def slot(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slot")
    (folder / "users0.csv").write_text("")
    with started_slot(request.param, folder, PYTORCH_TUNABLEOP_FILENAME=folder / "users%d.csv") as started:
        yield started


def measure(slot, k=8, **changes):
    case = {"key": only_case(gemm(k)).key, "op": "gemm", "direction": "forward", "dtype": "float32"}
    job = CaseJob(
        id="a", cost=1, **case, command=gemm(k), count=1, file="", line=1, position=0, candidate=PROBE
    )
    batch = Batch(jobs=[replace(job, **changes)], number=1, suffix="", seconds=1, may_write=False, kernels={})
    reply = slot.supervisor.run(batch)
    assert not reply.broken
    return pq.read_table(io.BytesIO(reply.part)).to_pylist()


def measure_pair(slot, k, wave, base=(), new=()):
    base, new = (
        SideKernel(role, SideCode(Launch(variables=variables), PLUGINS), PROBE, None)
        for role, variables in (("base", base), ("new", new))
    )
    return measure(slot, k, task=Pair(base=base, new=new, wave=wave))


def report_of(slot, row):
    assert row["status"] == "ok", row["message"]
    return json.loads((slot.folder / f"{row['process']}.json").read_text())


def test_a_slot_records_its_gpu_and_runs_on_its_numa_node(slot):
    environment = slot.environment
    assert (environment.power_limit_w, environment.numa_node, environment.other_processes) == (650, 1, 0)
    assert environment.compute_mode == {"cuda": "default", "rocm": None}[slot.vendor]
    assert environment.cpus == report_of(slot, *measure(slot))["cpus"] == [NEAR_CPU]


def test_only_the_row_during_which_another_process_came_and_went_is_marked(slot):
    rows = [row for k in (8, gpu_probe.BRINGS_A_VISITOR, 8) for row in measure(slot, k)]
    assert not (slot.folder / "driver/0-1").exists()
    assert [row["other_processes"] for row in rows] == [0, 1, 0]


def test_miopen_compiles_a_kernel_once_for_all_processes_of_one_build(slot):
    if slot.vendor != "rocm":
        pytest.skip("only MIOpen compiles kernels at first use")
    first, second = (measure(slot, gpu_probe.CONVOLVES, generation=number)[0] for number in (1, 2))
    kernel_cache = Path(report_of(slot, second)["kernel_cache"])
    assert kernel_cache.is_relative_to(os.environ["XDG_CACHE_HOME"])
    assert first["process"] != second["process"]
    assert str(second["process"]) not in [file.read_text() for file in kernel_cache.iterdir()] != []


def test_the_sides_of_a_pair_keep_apart(slot, tmp_path):
    (tmp_path / DATABASE).write_text("exported=Solver:0.1,0,Algo\n")
    sides = {
        "base": (("PYTORCH_TUNABLEOP_ENABLED", "1"),),
        "new": (("MIOPEN_USER_DB_PATH", str(tmp_path)),),
    }
    rows = measure_pair(slot, gpu_probe.CONVOLVES, "apart", **sides)
    base, new = (report_of(slot, row) for row in rows)
    assert (base["databases"], new["databases"]) == ("", "exported=Solver:0.1,0,Algo\n")
    assert [file.read_text() for file in tmp_path.iterdir()] == [new["databases"]]
    assert (base["tunableop"], new["tunableop"]) == ("", None)
    assert base["kernel_cache"] != new["kernel_cache"]
    assert max(base["cached_bytes"], new["cached_bytes"]) < 1 << 20

    # The worker that conducts them has no context, and neither side takes the other for a stranger.
    assert set(driver.local_ids(0)) == {row["process"] for row in rows}
    assert [row["other_processes"] for row in rows] == [0, 0]
    (stranger := slot.folder / f"driver/0-{os.getpid()}").touch()
    assert [row["other_processes"] for row in measure_pair(slot, 8, "apart", **sides)] == [1, 1]
    stranger.unlink()

    # Each side has half of the memory, whichever starts first. Afterwards a case has all of it again.
    assert 0.4 < base["memory_fraction"] == new["memory_fraction"] < 0.5
    assert report_of(slot, *measure(slot))["memory_fraction"] == 1


def test_a_pair_names_exclusive_process_mode_as_its_obstacle(tmp_path):
    with started_slot("cuda", tmp_path, **{driver.EXCLUSIVE_VARIABLE: 1}) as slot:
        assert slot.environment.compute_mode == "exclusive_process"
        base, new = measure_pair(slot, 8, "exclusive")
    assert base["status"] == "ok"
    assert "exclusive-process mode" in new["message"] and "build of torch" not in new["message"]
