"""Keeps the kernels that MIOpen compiles from one run to the next.

MIOpen finds a binary by its file name and flags alone, so each build of MIOpen gets folders of its own. A folder
serves one process at a time, which holds a lock on it. Linux frees that lock however the process ends.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import shutil
from pathlib import Path
from typing import IO

from farm.kernels.devices.gpu.vendor_files import MIOPEN_DATABASES, MIOPEN_KERNELS

_MOST_BYTES = 4 << 30
_LIBRARIES = re.compile(r"/.*/lib(?:MIOpen|amd_comgr|hiprtc)[^/\n]*$", re.MULTILINE)
_MAPS = Path("/proc/self/maps")


def keep_compiled_kernels(root: Path, version: str) -> IO[str] | None:
    """Points MIOpen at a folder under `root`, which is this process's while the returned lock stays open.

    If `root` cannot be written, it returns None, and MIOpen keeps the temporary folder that it has.
    """
    with contextlib.suppress(OSError):
        build = root / f"{version}-{_build_digest()}"
        for number in itertools.count():
            folder = build / str(number)
            (folder / "kernels").mkdir(parents=True, exist_ok=True)
            if lock := _try_lock(folder):
                (folder / "kernels").mkdir(exist_ok=True)  # Another process may have removed it just now.
                (folder / "lock").touch()
                os.environ[MIOPEN_KERNELS] = str(folder / "kernels")
                with contextlib.suppress(OSError):
                    _remove_oldest(root)
                return lock
    return None


def _build_digest() -> str:
    """Tells apart builds that state the same version, and variables that change what MIOpen compiles."""
    paths = sorted(set(_LIBRARIES.findall(_MAPS.read_text())))
    files = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in paths]
    variables = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(("MIOPEN_", "AMD_COMGR_", "HIPRTC_"))
        if name not in (MIOPEN_DATABASES, MIOPEN_KERNELS)
    )
    return hashlib.sha256(repr((files, variables)).encode()).hexdigest()[:12]


def _try_lock(folder: Path) -> IO[str] | None:
    lock = (folder / "lock").open("a")  # NFS locks only a file that is open for writing.
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        lock.close()
        if isinstance(error, BlockingIOError):
            return None
        raise
    return lock


def _remove_oldest(root: Path) -> None:
    """Keeps the most recently used folders that fit the limit, and any that is in use."""
    total = 0
    for lock_file in sorted(root.glob("*/*/lock"), key=os.path.getmtime, reverse=True):
        kernels = lock_file.with_name("kernels")
        size = sum(file.stat().st_size for file in kernels.rglob("*") if file.is_file())
        total += size
        if size and total > _MOST_BYTES and (lock := _try_lock(lock_file.parent)):
            with lock:
                shutil.rmtree(kernels)
