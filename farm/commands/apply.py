"""`farm.apply` runs a database's winners in the user's program. It imports torch only when it is called."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Self

from farm.apply_runtime.hook_costs import MISS_US
from farm.commands.common import Path
from farm.core.arguments import type_checked
from farm.core.config import resolve
from farm.core.errors import FarmError, log
from farm.core.formatting import counted
from farm.core.torch_internals import has_used_inductor

_NOTICEABLE_LOSS_US = 10_000
_BUSY_THREAD = (
    "another thread may be running PyTorch, whose dispatcher cannot be changed meanwhile; "
    "enter the `with` before that thread starts, or while it waits"
)
_INDUCTOR = (
    "farm.apply cannot run winners inside code that torch.compile has made with Inductor, which this program has; "
    "that code keeps its own kernels for nearly all ops, so run the model without torch.compile to use the winners"
)


class Applied:
    """An Applied holds a database's winners, ready to use.

    It is a context manager that may be entered any number of times, and its counts add up.
    """

    def __init__(self, database: Path, plugin: Path | Sequence[Path], cache: Path | None) -> None:
        from farm.apply_runtime.hooks import Hooks
        from farm.apply_runtime.routing import routers_for
        from farm.apply_runtime.winners import load_winners
        from farm.inputs.capture.recorder import is_capturing_graph
        from farm.kernels.plugins import plugins_loaded
        from farm.store.cache.folder import Cache, cache_root
        from farm.store.database.changed_code import CodeHere
        from farm.store.database.reading import read_database

        if is_capturing_graph():
            raise FarmError(
                "loading winners would disturb the graph capture; call farm.apply before it begins"
            )
        settings = resolve(None, {"plugin": plugin, "cache": cache})
        with plugins_loaded(settings) as plugins:
            self._winners, self._left_out = load_winners(
                read_database(database), Cache(cache_root(settings.cache)), CodeHere(plugins)
            )
            self._routers = routers_for(self._winners)
        for reason, number in Counter(self._left_out.values()).items():
            log.warning("%s, %s left out: %s", os.fspath(database), counted(number, "winner"), reason)
        self._hooks = Hooks(self._routers)
        self._has_warned_of_misses = False
        self._warnings: set[str] = set()

    def __enter__(self) -> Self:
        self._hooks.__enter__()
        if self._hooks.unhooked:
            self._warn_once(f"farm.apply has left winners out: {_BUSY_THREAD}")
        self._warn_of_inductor()
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.__exit__()
        self._warn_of_inductor()
        lost_us = self.misses * MISS_US - sum(router.saved_us for router in self._routers)
        if lost_us > _NOTICEABLE_LOSS_US and not self._has_warned_of_misses:
            self._has_warned_of_misses = True
            log.warning(
                "farm.apply has probably cost more than it saved, as %s of %s intercepted calls had no winner; "
                "tune the model at the sizes that it runs",
                f"{self.misses:,}",
                f"{self.misses + self.hits:,}",
            )

    def _warn_of_inductor(self) -> None:
        if self._winners and has_used_inductor():
            self._warn_once(_INDUCTOR)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)

    @property
    def left_out(self) -> dict[str, str]:
        """This gives the reason for each command whose winner cannot be used here, or has failed its check here."""
        unhooked = (winner for router in self._hooks.unhooked for winner in router.winners)
        failures = (failure for winner in self._winners for failure in tuple(winner.failures.items()))
        return (
            self._left_out
            | {winner.entry.command: _BUSY_THREAD for winner in unhooked}
            | {case.command(): reason for case, reason in failures}
        )

    @property
    def hits(self) -> int:
        """This counts the calls that ran a winner."""
        return sum(router.hits for router in self._routers)

    @property
    def misses(self) -> int:
        """This counts the calls that matched no winner, of ops that have winners. Other ops are not seen."""
        return sum(router.misses for router in self._routers)

    @property
    def unused(self) -> list[str]:
        """These are the commands of the winners that no call has matched."""
        return [winner.entry.command for winner in self._winners if not winner.was_used]

    def __repr__(self) -> str:
        counts = (
            f"hits={self.hits} misses={self.misses} unused={len(self.unused)} left_out={len(self.left_out)}"
        )
        return f"<farm.Applied winners={len(self._winners)} {counts}>"


@type_checked
def apply(database: Path, *, plugin: Path | Sequence[Path] = (), cache: Path | None = None) -> Applied:
    """Within `with`, every PyTorch call that has a winner in the tuning database runs that winner.

    Each winner is compared with PyTorch's kernel at its first call of each size, and is dropped there if it differs.
    This holds for all threads, and for backward passes. `plugin` and `cache` are those of the tuning run.
    """
    return Applied(database, plugin, cache)
