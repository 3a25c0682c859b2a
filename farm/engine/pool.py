"""Keeps as many slots running as the work needs, as nodes come and go."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from farm.core.environment import Environment
from farm.core.errors import log
from farm.core.settings import Settings
from farm.core.status import OK
from farm.engine.admission import Admission
from farm.engine.cache_transfer import CoordinatorCache
from farm.engine.cluster import Call, Cluster, NodeLost, SlotLost, SlotUnreachable
from farm.engine.fleet import Fleet
from farm.engine.idle_watch import IdleWatch
from farm.engine.messages import BatchReply
from farm.engine.roster import Roster
from farm.engine.slot import Slot, Stage
from farm.engine.slot_setup import common_setup
from farm.kernels.plugin_sources import Plugin
from farm.store.cache.folder import Cache, cache_root
from farm.store.runs.writing import RunWriter

_STOP_SECONDS = 3.0
_IDLE_SECONDS = 60.0
# No wait for a cluster's calls can be interrupted, so one that must end early is cut into pieces of this length.
_WAKING_SECONDS = 0.01
# Ray takes about 65 s to declare a frozen node dead.
_SILENCE_SECONDS = 90.0

News = tuple[Slot, BatchReply | SlotLost]


class SlotPool(Roster):
    """A SlotPool watches, replaces and gives back the slots of one device type. The `Scheduler` gives them jobs."""

    def __init__(
        self,
        settings: Settings,
        plugins: list[Plugin],
        cluster: Cluster,
        admit: Admission | None = None,
        writer: RunWriter | None = None,
        beside: Fleet | None = None,
    ) -> None:
        fleet = Fleet(settings, cluster, beside)
        setup = common_setup(settings, plugins, fleet.device.name, cluster, writer)
        super().__init__(settings, cluster, fleet, setup, admit)
        self.cache = None if cluster.embedded else CoordinatorCache(Cache(cache_root(settings.cache)))
        self.given_back: set[str] = set()
        """Idle slots of these lanes were given back, so their nodes may have to boot again."""
        self._watch = IdleWatch(self._give_back_all_idle)

    @property
    def environments(self) -> list[Environment]:
        """Returns the environment of each slot that is ready."""
        return [slot.environment for slot in self.in_stage(Stage.READY)]

    @property
    def slots_at_hand(self) -> int:
        """Returns how many slots could work now. Only as many are started as the present jobs can use."""
        running = self.in_stage(Stage.STARTING, Stage.READY)
        count = len(running) + sum(self._demand.room(self.slots, free_only=True, closed_too=True).values())
        kinds = len(self.places) if self.settings.each_kind and not self.fleet.embedded else 1
        return min(count, self.fleet.workers * max(kinds, 1)) if self.fleet.workers else count

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Marks the block that gives the slots work. Between such blocks, a thread gives idle slots back."""
        with self._watch.paused():
            try:
                yield
            finally:
                # A request that is left open would launch a node, and a batch would answer the wrong caller.
                self._remove(*(slot for slot in self.slots if slot.stage is Stage.PLACING or slot.batches))

    def scale(self, jobs_left: Mapping[str, int], *, grow: bool) -> None:
        """Asks for the slots that the jobs of each kind can use, and gives back those that they cannot.

        With `grow`, it asks for more than the cluster has, which an autoscaler sees as demand.
        """
        fleet, demand = self.fleet, self._demand
        fleet.refresh()
        self._lose_nodes([slot for slot in self.slots if not slot.batches])
        is_calm = self.settings.each_kind and not self.expects_slots
        count = demand.update(self.slots, jobs_left, grow=grow, is_calm=is_calm)
        self._keep_requests(count)
        for slot in self.in_stage(Stage.SPARE):
            if slot.node_id in demand.closed or demand.missing.get(slot.environment.kind, 0) > 0:
                self._remove(slot)
                if slot.node and not any(other.node_id == slot.node_id for other in self.slots):
                    fleet.note_wasted(slot.node)
        unneeded = {lane: -missing for lane, missing in demand.missing.items()}
        for slot in self._idle_slots():
            if slot.stage is Stage.READY and unneeded.get(lane := demand.lane_of(slot), 0) > 0:
                unneeded[lane] -= 1
                self._give_back(slot)
            elif slot.stage is Stage.PARKED and not count:
                self._remove(slot)

    def poll(self, timeout: float, wake: threading.Event | None = None) -> list[News]:
        """Advances the slots that are starting, and returns news from the others.

        The news is the reply to a slot's oldest batch, or the loss of a slot that has batches.
        The wait for it also ends when `wake` is set.
        """
        starting = self.in_stage(Stage.PLACING, Stage.STARTING, Stage.WAITING, Stage.SILENT)
        waiting = {slot.setup_call: slot for slot in starting}
        waiting |= {slot.batches[0][1]: slot for slot in self.in_stage(Stage.READY) if slot.batches}
        values: dict[Slot, Any] = {}
        losses: dict[Slot, SlotLost] = {}
        for call in self._finished(list(waiting), timeout, wake):
            try:
                values[waiting[call]] = self.cluster.result(call)
            except SlotLost as loss:
                losses[waiting[call]] = loss
        # The losses come first, so that no job is sent to the neighbour of a slot whose node is gone.
        news = self._on_losses(losses)
        for slot, value in values.items():
            if slot not in self.slots:
                continue
            if slot.stage is Stage.PLACING:
                self._on_placed(slot, *value)
            elif slot.stage is Stage.SILENT:
                news += self._lose(slot, NodeLost("the link to its node was cut"))
            elif slot.stage is not Stage.READY:
                self._on_started(slot, value)
            else:
                slot.since = time.monotonic()
                if OK in value.statuses:
                    self.fleet.note_useful(slot.node_id)
                news.append((slot, value))
        return news

    def close(self) -> None:
        """Lets the idle slots stop cleanly, and then ends all slots."""
        self._watch.stop()
        idle = [slot for slot in self.in_stage(Stage.READY) if not slot.batches]
        with contextlib.suppress(SlotLost):
            if calls := [self.cluster.call(slot.actor, "stop") for slot in idle]:
                self.cluster.finished(calls, _STOP_SECONDS, at_least=len(calls))
        if self.fleet.can_grow:
            self.given_back.update(map(self._demand.lane_of, idle))
        self._remove(*self.slots)

    def _finished(self, calls: list[Call], timeout: float, wake: threading.Event | None) -> list[Call]:
        if not calls:
            (wake.wait if wake else time.sleep)(timeout)
            return []
        if wake is None:
            return self.cluster.finished(calls, timeout)
        for _ in range(round(timeout / _WAKING_SECONDS)):
            if (done := self.cluster.finished(calls, _WAKING_SECONDS)) or wake.is_set():
                return done
        return []

    def _idle_slots(self) -> list[Slot]:
        """On a cluster that cannot grow, the devices are this command's anyway, and a slot is worth keeping."""
        slots = self.slots if self.fleet.can_grow else ()
        return [slot for slot in slots if not slot.batches and slot.age >= _IDLE_SECONDS]

    def _give_back_all_idle(self) -> None:
        for slot in self._idle_slots():
            self._give_back(slot)

    def _give_back(self, slot: Slot) -> None:
        if slot.stage is Stage.READY:
            self.given_back.add(self._demand.lane_of(slot))
        self._remove(slot)
        if not self.in_stage(Stage.READY):  # The run cannot go on without asking again.
            self.fleet.try_again()
            self._failed_creations = 0

    def _on_losses(self, losses: Mapping[Slot, SlotLost]) -> list[News]:
        if any(slot.stage is not Stage.SILENT for slot in losses):
            self.fleet.refresh(now=True)
        for slot, loss in losses.items():
            if slot.node and isinstance(loss, NodeLost):
                self.fleet.note_dead(slot.node_id)
        news = self._lose_nodes(self.slots)
        for slot in self.in_stage(Stage.SILENT):
            if slot.age >= _SILENCE_SECONDS:
                news += self._lose(slot, NodeLost(f"its node gave no answer for {_SILENCE_SECONDS:.0f} s"))
        for slot, loss in losses.items():
            if slot not in self.slots:
                continue
            if slot.stage not in (Stage.READY, Stage.SILENT) or not isinstance(loss, SlotUnreachable):
                news += self._lose(slot, loss)
                continue
            # Ray does not know yet whether the actor died, for which a case may be to blame, or its node.
            if slot.stage is Stage.READY:
                slot.enter(Stage.SILENT)
            slot.setup_call = self.cluster.call(slot.actor, "stop")
        return news

    def _lose_nodes(self, slots: list[Slot]) -> list[News]:
        """Drops those of the slots whose node is gone. Ray tells of an idle actor's death only when it is called."""
        gone = [slot for slot in slots if slot.node and slot.node_id not in self.fleet.nodes]
        return [news for slot in gone for news in self._lose(slot, NodeLost("its node has died or left"))]

    def _lose(self, slot: Slot, loss: SlotLost) -> list[News]:
        if slot.stage in (Stage.PLACING, Stage.STARTING, Stage.WAITING):
            self._on_failed_start(slot, loss)
            return []
        if slot.stage in (Stage.READY, Stage.SILENT):
            rerun = "; its cases will run again" if slot.batches else ""
            log.warning("lost the slot on %s, as %s%s", slot, loss, rerun)
            self._failed_creations = 0
        self._remove(slot)
        return [(slot, loss)] if slot.batches else []
