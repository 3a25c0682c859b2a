"""What farm concludes from a GPU's list of processes, and what it keeps of a GPU between runs."""

import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest

from farm.analysis.changes import changes
from farm.cli.summary import warn_of_other_processes
from farm.core.environment import Environment
from farm.kernels.devices.gpu import miopen_kernels, other_processes
from farm.kernels.devices.gpu.other_processes import OtherProcesses
from farm.kernels.devices.gpu.vendor_files import MIOPEN_KERNELS


def joined(listed, appearing, folder=None):
    watcher = OtherProcesses(lambda: set(listed), folder)
    with watcher.joining():
        listed.update(appearing)
    return watcher


def test_a_list_that_hides_our_own_process_gives_no_count():
    assert joined(set(), []).count() is None
    assert joined({7}, []).count() is None


def test_a_process_that_starts_together_with_ours_is_counted(tmp_path):
    listed = set()
    watcher = joined(listed, [7, 8], tmp_path)
    assert watcher.count() == 1
    listed.remove(7)
    assert watcher.count() == 0


def test_a_worker_that_the_driver_still_lists_after_its_death_is_no_stranger(tmp_path, monkeypatch):
    listed = set()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: 1 << 23)
        joined(listed, [7], tmp_path)
    assert joined(listed, [8], tmp_path).count() == 0


def test_a_slow_library_is_asked_so_seldom_that_it_takes_a_hundredth_of_the_time(monkeypatch):
    clock = SimpleNamespace(now=0.0, looks=0)

    def list_ids():
        clock.now, clock.looks = clock.now + 0.02, clock.looks + 1

    monkeypatch.setattr(other_processes, "perf_counter", lambda: clock.now)
    watcher = OtherProcesses(list_ids, None)
    for _ in range(9000):
        clock.now += 0.001
        watcher.look_if_due()
    assert clock.looks == 5


@pytest.mark.parametrize(("counts", "is_warned"), [([None, 0, 0], False), ([2, 0, 1], True)])
def test_the_summary_warns_of_rows_that_were_timed_beside_another_process(counts, is_warned, capsys):
    table = pa.table({"other_processes": counts, "host": ["a", "b", "a"]})
    warn_of_other_processes(SimpleNamespace(rows=table.select))
    printed = capsys.readouterr().out
    assert "GPU on a during 2 rows" in printed if is_warned else not printed


def test_a_power_limit_counts_as_changed_only_if_both_records_have_one():
    old = Environment(target="cuda:sm_90", device="H100")
    new = replace(old, power_limit_w=700.0, compute_mode="default", numa_node=1, other_processes=0)
    assert new.differences(old) == changes(old.conditions(), new.conditions()) == []
    capped = replace(new, power_limit_w=400.0, numa_node=0, other_processes=1)
    assert capped.differences(new) == ["power_limit_w was 700.0 and is now 400.0"]
    assert len(changes(new.conditions(), capped.conditions())) == 1


@pytest.fixture
def lease(tmp_path, monkeypatch):
    monkeypatch.setenv(MIOPEN_KERNELS, "temporary")

    def take(version="3"):
        lock = miopen_kernels.keep_compiled_kernels(tmp_path / "miopen", version)
        return lock, Path(os.environ[MIOPEN_KERNELS])

    return take


def test_a_folder_of_kernels_serves_one_process_at_a_time_and_then_the_next(lease):
    (lock, first), (_held, second) = lease(), lease()
    assert first != second
    lock.close()
    assert lease()[1] == first


def test_another_version_library_file_or_variable_gets_other_kernels(lease, tmp_path, monkeypatch):
    folders = [lease()[1], lease("4")[1]]
    library, maps = tmp_path / "libMIOpen.so.1", tmp_path / "maps"
    maps.write_text(f"7f00-7f10 r-xp 00000000 08:01 42    {library}\n")
    monkeypatch.setattr(miopen_kernels, "_MAPS", maps)
    for content in ("built", "built again"):
        library.write_text(content)
        folders.append(lease()[1])
    monkeypatch.setenv("MIOPEN_DEBUG_CONV_WINOGRAD", "0")
    folders.append(lease()[1])
    assert len({folder.parent.parent for folder in folders}) == 5


def test_the_oldest_idle_kernels_go_when_the_limit_is_passed(lease, monkeypatch):
    leases = [lease(version) for version in ("in-use", "old", "recent")]
    for age, (_, folder) in enumerate(leases):
        (folder / "gfx942.ukdb").write_bytes(bytes(100))
        os.utime(folder.parent / "lock", (age, age))
    for lock, _ in leases[1:]:
        lock.close()
    monkeypatch.setattr(miopen_kernels, "_MOST_BYTES", 150)
    lease("new")
    assert [folder.exists() for _, folder in leases] == [True, False, True]


def test_miopen_keeps_its_temporary_folder_if_the_cache_cannot_be_written(lease, tmp_path):
    (tmp_path / "miopen").touch()
    assert lease() == (None, Path("temporary"))
