"""Tells the user's code from farm's own, from the system's, and from libraries that are identified by their version."""

import os
import sys
from pathlib import Path

VERSIONED_LIBRARIES = frozenset({"torch", "numpy", "triton", "iree", *sys.stdlib_module_names})
"""The versions of these are part of each environment, so their source needs no digest."""
SYSTEM_FOLDERS = (
    *("/proc/", "/sys/", "/dev/", "/etc/", "/bin/", "/lib/", "/lib64/"),
    *("/usr/bin/", "/usr/include/", "/usr/lib/", "/usr/lib64/", "/usr/share/"),
    *("/usr/local/cuda", "/opt/rocm"),
)
"""The files of the operating system and of the GPUs' toolkits have paths that start with one of these."""
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


def is_farms_own(module: str) -> bool:
    """Says whether the module belongs to farm or to its registry."""
    return module.partition(".")[0] in ("farm", "registry")


def installed_package_of(file: str) -> str | None:
    """Returns the top folder or file of the installed package that holds the file, or None if none does."""
    parts = Path(file).parts
    ends = [index + 2 for index, part in enumerate(parts[:-1]) if part in _INSTALL_FOLDERS]
    return str(Path(*parts[: ends[0]])) if ends else None


def is_installed(file: str) -> bool:
    """Says whether the file belongs to an installed package."""
    return installed_package_of(file) is not None


def is_systems_own(path: str) -> bool:
    """Says whether the file or folder comes with the operating system or a GPU's toolkit."""
    return os.path.join(path, "").startswith(SYSTEM_FOLDERS)
