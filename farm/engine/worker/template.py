"""A process that has imported torch, and forks one fresh worker after another. `forking` is its other end."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from farm.core.errors import FarmError
from farm.core.jobs import Launch
from farm.engine.messages import SlotSetup
from farm.engine.worker.launching import started
from farm.host.memory import slot_share
from farm.host.process import ChildDied

_START_SECONDS = 300.0  # importing torch from a cold network disk is slow
_RETIRING_SECONDS = 30.0
# Forks share the addresses of their libraries, and with them a little luck. So evidence spans several templates.
_MOST_WORKERS = 3


class Template:
    def __init__(self, setup: SlotSetup, launch: Launch, device_variables: Mapping[str, str]) -> None:
        if launch.is_alone and not setup.settings.memory_limit:
            setup = replace(setup, memory_limit=slot_share(1))
        self.launch, self._memory_limit = launch, setup.memory_limit
        self.process = started("farm.engine.worker.forking", setup, launch, device_variables)
        """It shares its connection with the current worker, and exits with that worker's status if it dies."""
        self._workers = 0

    def fork(self, setup: SlotSetup) -> dict[str, Any]:
        """Starts a worker with the slot's present setup, and returns its greeting."""
        self.process.send(
            (replace(setup, memory_limit=self._memory_limit, is_plain=self.launch.is_plain), [])
        )
        try:
            hello = self.process.receive(time.monotonic() + _START_SECONDS, _START_SECONDS)
        except ChildDied as death:
            hello = {"refused": "the worker process " + death.message("starting")}
        if "refused" in hello:
            raise FarmError(hello["refused"])
        self._workers += 1
        self.process.watch(hello["process"])
        return hello

    def retire_worker(self) -> bool:
        """False if the template must go too: it has forked its last worker, or this one has child processes."""
        if self._workers >= _MOST_WORKERS or not self.process.alive or self.process.has_descendants:
            return False
        self.process.send(None)
        try:
            return "retired" in self.process.receive(time.monotonic() + _RETIRING_SECONDS, _RETIRING_SECONDS)
        except ChildDied:
            return False
