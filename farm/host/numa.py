"""Says which CPUs are nearest to a device. Launching a kernel from another socket takes longer."""

import contextlib
from pathlib import Path

SYSFS = Path("/sys")


def numa_node_of(pci_address: str) -> int | None:
    """Returns the NUMA node that a PCI device is attached to, if Linux knows it."""
    with contextlib.suppress(OSError, ValueError):
        node = int((SYSFS / "bus/pci/devices" / pci_address / "numa_node").read_text())
        return node if node >= 0 else None
    return None


def cpus_of(node: int) -> set[int]:
    """Returns the CPUs of a NUMA node."""
    links = (SYSFS / f"devices/system/node/node{node}").glob("cpu[0-9]*")
    return {int(link.name.removeprefix("cpu")) for link in links}


def has_several_nodes() -> bool:
    """Says whether it matters on this machine where a process runs."""
    return len(list((SYSFS / "devices/system/node").glob("node[0-9]*"))) > 1
