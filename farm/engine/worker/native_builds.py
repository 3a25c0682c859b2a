"""Connects the native builds that start in a worker to the slot's cache, its time limits and the coordinator."""

import contextlib
from contextlib import AbstractContextManager
from pathlib import Path

from farm.engine.messages import SlotSetup
from farm.engine.shipping.build_relay import exchanged, has_relay
from farm.engine.worker.context import PhaseReporter
from farm.host.time_limit import build_phase
from farm.kernels.native.context import Building, building_for, current_building
from farm.store.cache.folder import Cache


def building_in_slot(
    setup: SlotSetup, cache: Cache, scratch: Path, phases: PhaseReporter
) -> AbstractContextManager[Building]:
    """Returns the block for all builds of a worker.

    It names no target, so a plugin's import finds what the coordinator's import of that plugin has built.
    """

    def in_phase(name: str) -> AbstractContextManager[None]:
        return build_phase(phases.report, name, setup.settings.build_timeout, phases.name)

    def exchange(key: str) -> AbstractContextManager[None]:
        return exchanged(setup.folder, cache.native, key, must_return=current_building().must_keep)

    return building_for(
        cache=cache,
        scratch=scratch,
        seconds=setup.settings.build_timeout,
        in_phase=in_phase,
        exchange=exchange if has_relay(setup.folder) else contextlib.nullcontext,
    )
