"""How many nodes a command launches and holds, and whom it blames for a lost one, on a scripted cluster."""

import contextlib
import weakref
from collections import Counter

import pytest

from farm.commands import doctor
from farm.core.environment import Environment
from farm.core.errors import FarmError
from farm.core.jobs import Job
from farm.core.settings import Settings
from farm.core.tasks import StartSlot
from farm.engine import idle_watch
from farm.engine.cluster import Selector, SlotLost, SlotUnreachable
from farm.engine.memory_sink import MemorySink
from farm.engine.pool import SlotPool
from farm.engine.pool_set import PoolSet
from farm.engine.scheduler import Scheduler
from farm.measure.turns import garbage_collection_paused
from tests.command_line import wait_until
from tests.plain_cluster import PlainCluster, PlantedSlot
from tests.scripted_cluster import BOOT_SECONDS, Group, ScriptedCluster

WRONG_IMAGE = "No module named 'my_kernels'"


@pytest.fixture
def scripted(monkeypatch):
    return lambda *groups, **options: ScriptedCluster(monkeypatch, *groups, **options)


@pytest.fixture
def pool_on():
    with contextlib.ExitStack() as cleanup:

        def make(cluster, **stated):
            pool = SlotPool(Settings(**{"device": "gpu", "wait": 900} | stated), [], cluster)
            return cleanup.enter_context(contextlib.closing(pool))

        yield make


def jobs(count, seconds=20.0, name="job", **fields):
    return [Job(id=f"{name}{n}", task=StartSlot(), cost=seconds, **fields) for n in range(count)]


def run(pool, given, on_progress=None):
    """Returns how many jobs ended in each status."""
    statuses = {}
    Scheduler(given, statuses, (), pool=pool, sink=MemorySink(), on_progress=on_progress).run()
    return Counter(statuses.values())


@pytest.mark.parametrize(
    ("group", "words", "launches"),
    [
        (Group(refusal=WRONG_IMAGE), WRONG_IMAGE, 3),
        (Group(refusal=WRONG_IMAGE, gpus=8), "asks for no more nodes", 3),
        (Group(creation_error="pip found no such package"), "pip found no such package", 1),
    ],
)
def test_new_nodes_that_keep_failing_end_the_run(scripted, pool_on, group, words, launches):
    cluster = scripted(group)
    with pytest.raises(FarmError, match=words):
        run(pool_on(cluster), jobs(100))
    assert len(cluster.launched) == launches and not cluster.actors


@pytest.mark.parametrize("group", [Group(refusal=WRONG_IMAGE), Group(creation_error=WRONG_IMAGE)])
def test_a_run_with_working_slots_stops_asking_and_finishes(scripted, pool_on, caplog, group):
    cluster = scripted(group, present=[Group(gpus=2)])
    assert run(pool_on(cluster), jobs(400)) == {"ok": 400}
    assert 1 <= len(cluster.launched) <= 4
    assert WRONG_IMAGE in caplog.text and "no more" in caplog.text


def test_a_sound_cluster_still_grows(scripted, pool_on):
    cluster = scripted(Group(most=16))
    assert run(pool_on(cluster), jobs(1000)) == {"ok": 1000}
    assert len(cluster.launched) == 16 and cluster.now - 1000 < 1000 * 20 / 8


def test_a_slot_that_is_refused_does_not_restart_the_wait(scripted, pool_on):
    cluster = scripted(Group(refusal=WRONG_IMAGE))
    with pytest.raises(FarmError, match=WRONG_IMAGE):
        run(pool_on(cluster, wait=BOOT_SECONDS + 60), jobs(1))
    assert cluster.now - 1000 < BOOT_SECONDS + 70


def test_a_slow_start_is_waited_for_and_only_a_held_device_is_in_use(scripted, pool_on):
    assert run(pool_on(scripted(present=[Group(creation_seconds=400)]), wait=0), jobs(1)) == {"ok": 1}
    with pytest.raises(FarmError, match="Ray started no worker"):
        run(pool_on(scripted(present=[Group(creation_seconds=4000)]), wait=0), jobs(1))
    cluster = scripted(present=[Group()])
    cluster.spawn({"GPU": 1}, Selector())
    with pytest.raises(FarmError, match="in use by other work"):
        run(pool_on(cluster, wait=0), jobs(1))
    assert cluster.now - 1000 < 70


@pytest.mark.parametrize("each_kind", [False, True])
@pytest.mark.parametrize("label", [None, "h100"])
def test_workers_limits_the_nodes_and_the_devices(scripted, pool_on, each_kind, label):
    cluster = scripted(Group(label=label))
    assert run(pool_on(cluster, workers=1, each_kind=each_kind), jobs(30)) == {"ok": 30}
    assert len(cluster.launched) == 1

    cluster, held = scripted(Group(gpus=8, label=label)), []
    run(pool_on(cluster, workers=2, each_kind=each_kind), jobs(30), lambda _: held.append(cluster.held))
    assert len(cluster.launched) == 1 and cluster.spawned < 12
    assert sum(count > 2 for count in held) < 15 and held.count(2) > 250


def test_each_kind_finds_the_odd_gpu_of_a_node_and_then_holds_one_of_each(scripted, pool_on):
    cluster = scripted(Group("T4"), present=[Group(gpus=4, devices=("A", "A", "A", "B")), Group("A", gpus=2)])
    held = []
    done = run(pool_on(cluster, workers=1, each_kind=True), jobs(20), lambda _: held.append(cluster.held))
    assert done == {"ok": 40} and Counter(kind for _, kind in cluster.ran) == {"A": 20, "B": 20}
    assert held[len(held) // 2] == 2 and not cluster.launched


@pytest.mark.parametrize(
    ("label", "launched"), [("h100", ["H100"]), ("h100-sxm", ["T4", "H100"])], ids=["exact", "learned"]
)
def test_kind_reaches_the_autoscaler(scripted, pool_on, label, launched):
    cluster = scripted(Group("T4", label="t4"), Group(gpus=8, label=label))
    assert run(pool_on(cluster, kind=("H100",)), jobs(8)) == {"ok": 8}
    assert cluster.launched == launched


@pytest.mark.parametrize("each_kind", [False, True])
def test_a_refused_node_of_the_wanted_kind_is_followed_by_that_kind(scripted, pool_on, each_kind):
    cluster = scripted(Group("T4", label="t4"), Group(label="h100", refusal=WRONG_IMAGE))
    with pytest.raises(FarmError, match=WRONG_IMAGE):
        run(pool_on(cluster, kind=("h100",), each_kind=each_kind), jobs(8))
    assert cluster.launched == ["H100"] * 3


def test_a_label_that_the_autoscaler_does_not_know_costs_few_nodes_and_blocks_none(scripted, pool_on):
    cluster = scripted(Group("T4", label="t4", is_label_in_config=False))
    with pytest.raises(FarmError, match="t4 does not match --kind"):
        run(pool_on(cluster, kind=("h100",)), jobs(8))
    assert len(cluster.launched) <= 5
    cluster = scripted(Group(label="h100", is_label_in_config=False, most=4))
    assert run(pool_on(cluster, kind=("h100",)), jobs(200)) == {"ok": 200}
    assert len(cluster.launched) == 4


def test_one_long_case_keeps_one_device(scripted, pool_on):
    cluster, held = scripted(present=[Group(gpus=8)] * 2), []
    run(pool_on(cluster), jobs(1, 600, "long") + jobs(32, 2), lambda _: held.append(cluster.held))
    assert max(held) == 16 and set(held[100:]) == {1}


def test_slots_are_given_back_between_steps_and_return_with_their_kinds(scripted, pool_on, monkeypatch):
    monkeypatch.setattr(idle_watch, "_TICK_SECONDS", 0.01)
    groups = Group("T4", label="t4"), Group("A100", label="a100"), Group(label="h100")
    cluster = scripted(*groups, present=groups[1:])
    pool = pool_on(cluster, each_kind=True, workers=1, wait=0)
    assert run(pool, jobs(2)) == {"ok": 4}
    cluster.sleep(30)
    pool._give_back_all_idle()
    assert cluster.held == 2
    cluster.sleep(31)
    wait_until(lambda: not pool.slots)
    cluster.sleep(61)
    assert not cluster.machines

    cluster.ran.clear()
    assert run(pool, jobs(1, name="a", kind="a100") + jobs(1, name="h", kind="h100")) == {"ok": 2}
    assert sorted(cluster.ran) == [("a0", "a100"), ("h0", "h100")]
    assert sorted(cluster.launched) == ["A100", "H100"]


def test_a_cluster_that_cannot_grow_keeps_its_slots_and_is_asked_for_no_more(scripted, pool_on):
    cluster = scripted(present=[Group(gpus=4)], can_grow=False)
    run(pool_on(cluster), jobs(1, 600, "long") + jobs(32))
    assert cluster.held == cluster.spawned == 4


def test_a_gpu_that_was_taken_out_stays_out_after_it_was_given_back(scripted, pool_on):
    cluster = scripted(present=[Group(gpus=2)])
    cluster.machines[0].broken_gpu = 1
    pool = pool_on(cluster)
    assert run(pool, jobs(1, 600, "long") + jobs(20, 5)) == {"ok": 21}
    with pool.in_use():
        cluster.sleep(61)
        pool._give_back_all_idle()
    assert not cluster.held
    assert run(pool, jobs(2)) == {"ok": 2} and [each.device_id for each in pool.environments] == ["gpu0"]


def breaking(cluster, times, fault):
    """Calls `fault(actor)` the first times that the long job is sent."""
    left = iter(range(times))
    cluster.on_job = lambda job, actor: job.id == "long0" and next(left, None) is not None and fault(actor)


def test_no_case_is_blamed_for_lost_nodes(scripted, pool_on):
    cluster = scripted(present=[Group(gpus=3)] * 5)
    breaking(cluster, 4, lambda actor: setattr(actor.machine, "died_at", cluster.now + 5))
    assert run(pool_on(cluster), jobs(1, 30, "long") + jobs(14, 1)) == {"ok": 15}
    assert [name for name, _ in cluster.ran].count("long0") == 5


def test_a_case_under_which_every_node_dies_stops_the_run_after_the_others(scripted, pool_on):
    cluster = scripted(Group())
    breaking(cluster, 100, lambda actor: setattr(actor.machine, "died_at", cluster.now + 5))
    statuses, given, pool = {}, jobs(1, 30, "long") + jobs(3, 1), pool_on(cluster, workers=1)
    scheduler = Scheduler(given, statuses, (), pool=pool, sink=MemorySink(), on_progress=None)
    with pytest.raises(FarmError, match="5 nodes were lost while they ran long0"):
        scheduler.run()
    assert statuses == dict.fromkeys(["job0", "job1", "job2"], "ok") and len(cluster.launched) == 6


@pytest.mark.parametrize(
    ("error", "status"), [(SlotUnreachable("no answer"), "ok"), (SlotLost("it died"), "error")]
)
def test_a_silent_node_does_not_hang_the_run_and_only_a_dead_worker_counts(scripted, pool_on, error, status):
    cluster = scripted(present=[Group()])
    breaking(cluster, 3, lambda actor: setattr(actor, "error", error))
    assert run(pool_on(cluster), jobs(1, 30, "long")) == {status: 1}


def test_cores_are_shared_out_of_the_affinity_mask_and_an_unpinned_gpu_says_so(scripted, pool_on, caplog):
    cluster = scripted(present=[Group(cpus=128, allowed_cpus=8)])
    pool = pool_on(cluster)
    run(pool, jobs(1))
    assert [setup.cores for setup in cluster.setups] == [4] and "pin" not in caplog.text
    assert pool.fleet.spare_cpus(cluster.machines[0].node) == 4
    run(pool_on(scripted(present=[Group(gpus=2, allowed_cpus=1)])), jobs(2))
    assert caplog.text.count("no core is free to pin") == 1


def test_the_doctor_asks_a_cluster_at_zero_for_one_node(scripted, pool_on, monkeypatch):
    cluster = scripted(Group())
    monkeypatch.setattr(doctor, "time", cluster)
    diagnosis = doctor.Diagnosis({})
    doctor._start_slots_and_diagnose(diagnosis, pool_on(cluster))
    assert len(diagnosis.slots) == len(cluster.launched) == 1 and not diagnosis.problems
    assert cluster.now - 1000 < BOOT_SECONDS + 20


def test_the_doctor_names_what_differs_within_a_kind():
    slots = [
        Environment(target="x", kind="h100", device="H100", driver="570", torch="2.1"),
        Environment(target="x", kind="h100", device="A100", driver="580", torch="2.1"),
        Environment(target="x", kind="mi300", device="MI300", torch="2.1+rocm"),
    ]
    device, driver = doctor._mixed_kinds(slots)
    assert "device A100 and H100" in device and "driver 570 and 580" in driver


def test_workers_limits_the_slots_that_compile():
    def make_slot():
        return PlantedSlot(lambda job, kind: job.row() | {"kind": kind, "status": "ok"}, target="cpu:x")

    cluster = PlainCluster(make_slot, resources={"GPU": 1, "CPU": 16})
    with contextlib.ExitStack() as cleanup:
        pools = PoolSet(Settings(workers=2), [], cleanup, connect=cluster.connect)
        assert run(pools.cpus(), jobs(50)) == {"ok": 50}
        assert pools.cpus().fleet.capacity == 8 and 1 <= len(pools.cpus().slots) <= 2


def test_a_finished_scheduler_frees_its_jobs_without_the_garbage_collector(scripted, pool_on):
    """A million jobs take a gigabyte, which compacting the run needs next."""
    with garbage_collection_paused():
        scheduler = Scheduler(
            jobs(3), {}, (), pool=pool_on(scripted(Group())), sink=MemorySink(), on_progress=None
        )
        scheduler.run()
        alive = weakref.ref(scheduler)
        del scheduler
        assert alive() is None
