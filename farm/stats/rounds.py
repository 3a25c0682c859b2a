"""The one loop in which anything is timed: rounds of turns, until a stop rule ends them.

The loop knows nothing of kernels or devices, so it and the rules are tested on plain numbers.
"""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from farm.stats.samples import Sample

Player = TypeVar("Player")


class SampleSet(NamedTuple):
    """A SampleSet holds the samples that count for one player, once that player has stopped."""

    samples: list[Sample]
    """Among several players, sample `n` of each one comes from round `n`."""
    stop_reason: str
    is_steady: bool | None = None
    """This is None if the rule does not test whether the times had settled."""


class StopRule(Protocol):
    """A StopRule decides after each round which players have enough samples."""

    def start(self, now: float) -> None:
        """Forgets all earlier rounds. `now` is the time in seconds at which the first round begins."""

    def end_round(self, running: Mapping[Player, list[Sample]], now: float) -> dict[Player, SampleSet]:
        """Takes all samples of the players that are still running, and returns the players that stop now."""


def run_rounds(
    players: Sequence[Player],
    take_turn: Callable[[Player], Sample | None],
    rule: StopRule,
    shuffler: random.Random | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[Player, SampleSet]:
    """Gives every player one turn per round, in a new order each round, until the rule has stopped them all.

    So a change in the machine's speed affects all players alike. A player whose turn returns None has failed,
    and is left out of the result.
    """
    running: dict[Player, list[Sample]] = {player: [] for player in players}
    stopped: dict[Player, SampleSet] = {}
    shuffler = shuffler or random.Random()
    rule.start(clock())
    while running:
        for player in shuffler.sample(list(running), len(running)):
            if (sample := take_turn(player)) is None:
                del running[player]
            else:
                running[player].append(sample)
        if running:
            stopped |= rule.end_round(running, clock())
            running = {player: samples for player, samples in running.items() if player not in stopped}
    return {player: stopped[player] for player in players if player in stopped}
