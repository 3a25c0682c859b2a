"""Gives each CPU slot cores of its own."""

import os
import socket
from pathlib import Path


def physical_cores() -> list[list[int]]:
    """The CPUs that this process may use, grouped by the core that they share."""
    if not hasattr(os, "sched_getaffinity"):
        return [[cpu] for cpu in range(os.cpu_count() or 1)]
    groups: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        groups.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    return list(groups.values())


class CoreClaim:
    """CPUs that no other slot on this machine holds, in any run; none if too few are free.

    A claim is a name in Linux's abstract socket namespace, which the kernel frees however its holder ends.
    """

    def __init__(self, count: int) -> None:
        self._held: dict[int, socket.socket] = {}
        if not hasattr(os, "sched_setaffinity"):
            return
        # Whole cores go before second hyperthreads, and core 0, which takes most interrupts, goes last.
        ranked = sorted((rank, -cpu) for group in physical_cores() for rank, cpu in enumerate(group))
        for _, negated in ranked:
            self._try(-negated)
            if len(self._held) == count:
                return
        self.release()

    @property
    def cpus(self) -> list[int]:
        return sorted(self._held)

    def _try(self, cpu: int) -> None:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0farm-cpu-{cpu}")
            self._held[cpu] = claim
        except OSError:
            claim.close()

    def release(self) -> None:
        for claim in self._held.values():
            claim.close()
        self._held.clear()
