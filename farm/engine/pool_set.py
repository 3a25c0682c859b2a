"""Holds the slots of one command: the slots that measure, and CPU slots that compile for accelerators."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from farm.core.bundles import Bundle
from farm.core.errors import FarmError, log
from farm.core.formatting import first_line
from farm.core.settings import Settings
from farm.engine.admission import Admission
from farm.engine.cluster import Cluster, Connect
from farm.engine.pool import SlotPool
from farm.kernels.devices import device_type
from farm.kernels.needs import Needs
from farm.kernels.plugin_sources import Plugin
from farm.store.cache.folder import Cache
from farm.store.runs.writing import RunWriter


def on_ray(address: str | None) -> contextlib.AbstractContextManager[Cluster]:
    """Connects to Ray. Ray is imported only here, so a command that needs no slot does not load it."""
    from farm.engine.ray.connection import connect_to_ray

    return connect_to_ray(address)


class PoolSet:
    """A PoolSet starts the cluster when a pool is first needed. Closing `cleanup` ends them all."""

    def __init__(
        self,
        settings: Settings,
        plugins: list[Plugin],
        cleanup: contextlib.ExitStack,
        *,
        connect: Connect = on_ray,
        writer: RunWriter | None = None,
    ) -> None:
        self.settings = settings
        self.plugins, self._cleanup, self._connect = plugins, cleanup, connect
        self._writer = writer
        self.admit: Admission | None = None
        self._devices: SlotPool | None = None
        self._cpus: SlotPool | None = None
        self._has_usable_cpus = True
        if settings.device != "auto":
            device_type(settings.device)
        if settings.cache:
            Cache.create(settings.cache)

    def expect(self, needs: Sequence[Needs]) -> None:
        """Has each slot provide for code that only a job loads, such as a model. Call it before `devices`.

        The slots get that code's variables, and are checked for what cannot travel. Its files come with its job.
        """
        without_files = (replace(own, bundle=Bundle.of(own.bundle.purpose, ())) for own in needs)
        self.plugins = [*self.plugins, *(Plugin("", {}, is_file=False, needs=own) for own in without_files)]

    @property
    def slots_at_hand(self) -> int:
        """Returns how many slots could measure now, or 0 if the cluster has not been needed yet."""
        return self._devices.slots_at_hand if self._devices else 0

    def devices(self) -> SlotPool:
        """Returns the pool of the devices that --device asks for."""
        if self._devices is None:
            cluster = self._cleanup.enter_context(self._connect(self.settings.address))
            self._devices = SlotPool(self.settings, self.plugins, cluster, self.admit, self._writer)
            self._cleanup.callback(self._devices.close)
        return self._devices

    def cpus(self) -> SlotPool:
        """Returns the pool that compiles.

        It is the same as `devices()`, unless the devices are accelerators and the cluster has spare CPUs.
        """
        devices = self.devices()
        fleet = devices.fleet
        has_spare_cpus = self._has_usable_cpus and any(map(fleet.spare_cpus, fleet.nodes.values()))
        if not fleet.device.is_accelerator or not has_spare_cpus:
            return devices
        if self._cpus is None:
            # On a cluster, --workers limits what is spent. This machine's spare CPUs cost nothing.
            workers = None if fleet.embedded else self.settings.workers
            settings = replace(
                self.settings, device="cpu", kind=(), each_kind=False, threads=1, workers=workers
            )
            self._cpus = SlotPool(settings, self.plugins, devices.cluster, beside=fleet)
            self._cleanup.callback(self._cpus.close)
        return self._cpus

    def give_up_cpus(self, cause: FarmError) -> None:
        """Closes the CPU slots. From now on, the accelerators' slots compile their own kernels."""
        log.warning("the GPUs will compile for themselves, as no CPU slot can: %s", first_line(str(cause)))
        self._has_usable_cpus = False
        if self._cpus:
            self._cpus.close()
