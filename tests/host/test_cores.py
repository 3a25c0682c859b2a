import fcntl
import os

import pytest

from farm.host.cores import CoreClaim


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cores are claimed on Linux")
def test_a_core_that_another_container_has_locked_is_not_claimed(tmp_path, monkeypatch):
    """A container's socket names are not seen here, so only its locks are."""
    monkeypatch.setenv("FARM_CORE_LOCKS", str(tmp_path))
    monkeypatch.setattr("farm.host.cores.physical_cores", lambda: [[9001], [9002]])
    (tmp_path / ".farm-cpu-9002").mkdir()
    theirs = os.open(tmp_path / ".farm-cpu-9002", os.O_RDONLY)
    fcntl.flock(theirs, fcntl.LOCK_EX)
    first = CoreClaim(1)
    assert (first.cpus, CoreClaim(1).cpus) == ([9001], [])
    os.close(theirs)
    first.release()
    both = CoreClaim(2)
    assert both.cpus == [9001, 9002]
    both.release()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cores are claimed on Linux")
def test_a_claim_of_whole_cores_takes_no_second_hyperthread(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CORE_LOCKS", str(tmp_path))
    monkeypatch.setattr("farm.host.cores.physical_cores", lambda: [[9003, 9004]])
    first, second = CoreClaim(1, whole_cores=True), CoreClaim(1, whole_cores=True)
    assert (first.cpus, second.cpus, second.is_blocked) == ([9003], [], True)
    assert not CoreClaim(3, whole_cores=True).is_blocked  # No wait could give it that many.
    first.release()
    both = CoreClaim(2, whole_cores=True)
    assert both.cpus == [9003, 9004]
    both.release()
