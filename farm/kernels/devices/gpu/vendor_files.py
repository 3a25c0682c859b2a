"""Gives each slot, and each side of a pair, its own copy of the vendors' tuning files.

With shared files, one slot's search would change another's times, and two writers would corrupt them.
"""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from farm.store.vendors import miopen, tunableop

MIOPEN_DATABASES = "MIOPEN_USER_DB_PATH"
MIOPEN_KERNELS = "MIOPEN_CUSTOM_CACHE_DIR"
_TUNABLEOP_FILE = "PYTORCH_TUNABLEOP_FILENAME"


def private_files(folder: Path, stated: Mapping[str, str]) -> dict[str, str]:
    """Fills the folder, and returns the variables that point the libraries to it.

    The files start as copies of those that the user's `stated` variables name, so that an export can be measured.
    """
    if named := stated.get(MIOPEN_DATABASES):
        miopen.write_databases(miopen.databases_in(Path(named)), folder / "miopen")
    if stated.get("PYTORCH_TUNABLEOP_ENABLED") == "1":
        name = stated.get(_TUNABLEOP_FILE, tunableop.FILE_NAME)
        numbered = name.replace("%d", "0", 1) if "%d" in name else "0".join(os.path.splitext(name))
        with contextlib.suppress(OSError):  # If the file is missing, start without one, as PyTorch does.
            shutil.copy(numbered, folder / "tunableop0.csv")
    return {
        MIOPEN_DATABASES: str(folder / "miopen"),
        MIOPEN_KERNELS: str(folder / "miopen-kernels"),
        _TUNABLEOP_FILE: str(folder / "tunableop%d.csv"),
    }
