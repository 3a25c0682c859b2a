"""Which of a cluster's nodes a run may use, and how many slots each can hold."""

import logging
import time

from farm.cluster import actors
from farm.cluster.actors import Node
from farm.errors import FarmError
from farm.host.gpus import uncounted_gpus
from farm.settings import Settings
from farm.worker.cores import physical_cores
from farm.worker.memory import GIB, slot_share

log = logging.getLogger("farm")

_REFRESH_SECONDS = 1.0
_LEAST_DEFAULT_SLOT_BYTES = 3 * GIB


def matches_kind(settings: Settings, *descriptions: str) -> bool:
    text = " ".join(descriptions).lower()
    return not settings.kind or any(wanted.lower() in text for wanted in settings.kind)


def _cores_per_gpu(node: Node) -> int:
    """Half of a node launches kernels and runs the vendors' compilers. The rest may compile ahead."""
    return max(1, node.cpus // (2 * max(node.gpus, 1)))


def spare_cpus(node: Node) -> int:
    return max(0, node.cpus - node.gpus * _cores_per_gpu(node))


class Fleet:
    def __init__(self, settings: Settings, *, embedded: bool, beside_gpus: bool = False) -> None:
        """With `beside_gpus`, these are CPU slots that leave the GPU slots their cores."""
        self._settings, self._beside_gpus = settings, beside_gpus
        self.embedded = embedded
        self.nodes: dict[str, Node] = {}
        self.excluded: set[str] = set()
        self.reasons: dict[str, None] = {}
        """Why nodes and slots were left out, in order and without repeats."""
        self._refreshed = 0.0
        self.refresh()
        has_gpus = any(node.gpus for node in self.nodes.values())
        self.gpu = settings.device == "gpu" or (settings.device == "auto" and has_gpus)
        if embedded and not has_gpus and settings.device != "cpu" and (problem := uncounted_gpus()):
            raise FarmError(f"this machine {problem}")
        self.workers = self._local_cpu_workers() if embedded and not self.gpu else settings.workers

    def _local_cpu_workers(self) -> int:
        """More slots than cores would time each other's work."""
        threads, asked = self._settings.threads, self._settings.workers
        cpus = sum(node.cpus for node in self.nodes.values())
        if threads > cpus:
            raise FarmError(f"--threads {threads} is more than the {cpus} CPUs that this machine offers")
        if asked is None:
            by_memory = slot_share(1) // _LEAST_DEFAULT_SLOT_BYTES
            return max(1, min(min(cpus, len(physical_cores())) // threads, by_memory))
        if asked > cpus // threads:
            log.warning(
                "using %d workers, not %d: each needs %d of %d CPUs", cpus // threads, asked, threads, cpus
            )
        return min(asked, cpus // threads)

    def refresh(self, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._refreshed < _REFRESH_SECONDS:
            return
        self._refreshed = time.monotonic()
        self.nodes = {node.id: node for node in actors.nodes()}
        for node in self.nodes.values():
            if node.kind and not matches_kind(self._settings, node.kind):
                self.excluded.add(node.id)
                self.reasons[f"{node.host}: kind {node.kind} does not match --kind"] = None

    def slots_of(self, node: Node) -> int:
        if self.gpu:
            return node.gpus
        return (spare_cpus(node) if self._beside_gpus else node.cpus) // self._settings.threads

    def cores_per_slot(self, node: Node) -> int:
        return _cores_per_gpu(node) if self.gpu else self._settings.threads

    @property
    def capacity(self) -> int:
        return sum(self.slots_of(node) for node in self.nodes.values() if node.id not in self.excluded)

    def why_nothing_fits(self) -> str:
        where = "this machine" if self.embedded else "the cluster"
        if self.reasons:
            return f"{where} has no usable device:" + "".join(f"\n  {reason}" for reason in self.reasons)
        if self.capacity:
            return f"every device of {where} is in use by other work; --wait SECONDS waits longer"
        wanted = "GPU" if self.gpu else f"node with {self._settings.threads} or more CPUs"
        return f"{where} has no {wanted}" + (
            "" if self.embedded else "; --wait SECONDS waits for one to join"
        )
