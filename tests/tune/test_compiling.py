"""Compiling ahead of the races, on a real cluster of two slots."""

import json
import threading
from collections import Counter
from dataclasses import replace

import pytest

import farm
from farm.cluster.actors import Actors
from farm.coordinator.pools import Pools
from farm.coordinator.session import Session
from farm.tune import compiling
from tests.command_line import ROOT
from tests.local_cluster import local_cluster

PLUGIN = ROOT / "tests" / "plugins" / "toy_backend.py"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiling")
    with local_cluster() as started:
        started.add_node(cpus=2, env={"FAULT_FOLDER": str(folder), "PYTHONPATH": str(ROOT)})
        yield started, folder / "compiled"


@pytest.fixture
def tune(cluster, tmp_path, monkeypatch):
    started, log = cluster
    log.write_text("")
    for name, value in started.env.items():
        monkeypatch.setenv(name, value)

    def tune(sizes, **settings):
        (tmp_path / "list.txt").write_text("\n".join(f"MIOpenDriver gemm -m {m} -n 4 -k 4" for m in sizes))
        places = {"results": tmp_path, "cache": tmp_path / "cache", "address": started.address}
        tuning = farm.autotune(
            tmp_path / "list.txt", plugin=PLUGIN, backend="toy", repeats=1, **places, **settings
        )
        assert [json.loads(case["config"])["toy.pace"][:4] for case in tuning.cases] == ["fast"] * len(sizes)
        assert Counter(Counter(log.read_text().splitlines()).values()) == {1: 5 * len(sizes)}
        rows = farm.load(tuning).query("stage == 'search' and role == 'candidate'")
        assert Counter(rows["status"]) == {
            "ok": len(sizes),
            "error": len(sizes),
            "unsupported": 2 * len(sizes),
        }
        assert set(rows.query("status == 'error'")["message"]) == {"planted"}
        assert set(rows.query("status == 'unsupported'")["stop_reason"]) == {"duplicate"}
        assert set(rows.query("status != 'error'")["cache"]) == {"hit"}

    return tune


def test_idle_slots_compile_for_a_lone_race_and_equal_binaries_are_timed_once(tune):
    tune([4])


def test_other_slots_compile_while_the_devices_race(tune, monkeypatch):
    """The second slot stands in for the CPUs beside a GPU."""

    def other_slot(pools):
        if pools._cpus is None:
            pools._cpus = pools._new(replace(pools.settings, each_kind=False), False, lambda *_: None)
            pools._cpus._actors = Actors(gpu=False, cpus=0)  # the first pool holds both of Ray's CPUs
        return pools._cpus

    precompile, execute, calls, overlapped = compiling.precompile, Session.execute, [], []
    is_racing = threading.Event()

    def watched_precompile(*arguments, **options):
        if calls:  # a later group is not done until an earlier one has begun to race
            overlapped.append(is_racing.wait(30))
        calls.append(1)
        return precompile(*arguments, **options)

    def watched_execute(session, jobs):
        if calls:
            is_racing.set()
        execute(session, jobs)

    monkeypatch.setattr(Pools, "cpus", other_slot)
    monkeypatch.setattr(compiling, "precompile", watched_precompile)
    monkeypatch.setattr(Session, "execute", watched_execute)
    tune([4, 5, 6], workers=1)
    assert overlapped == [True, True]
