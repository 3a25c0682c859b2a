"""What a worker can be asked, beside a job and a contestant's steps. `farm.host.replies` has its answers."""

from dataclasses import dataclass

from farm.engine.messages import SlotSetup


@dataclass(frozen=True)
class Fork:
    """This asks a template for a new worker, which answers with `Hello` or `Refused`."""

    setup: SlotSetup


@dataclass(frozen=True)
class Retire:
    """This asks a worker to end. Its template then answers with `Retired`."""
