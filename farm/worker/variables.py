"""The environment variables of a worker process, which keep the vendors' files of each slot apart."""

import contextlib
import os
import shutil
from pathlib import Path

from farm.host.gpus import CUDA_VISIBLE, HIP_VISIBLE
from farm.vendors import miopen, tunableop
from farm.version import SOURCE_ROOT

MIOPEN_DATABASES, _MIOPEN_KERNELS = "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR"
_TUNABLEOP_FILE = "PYTORCH_TUNABLEOP_FILENAME"
# These would lower precision behind the flags that farm pins.
_DROPPED = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
_CHOOSING_KERNELS = (
    *("MIOPEN_", "PYTORCH_MIOPEN_", "PYTORCH_TUNABLEOP_", "ROCBLAS_", "HIPBLASLT_", "TORCH_BLAS_"),
    *("CUBLAS", "CUDNN_", "TORCH_CUDNN_", "NVIDIA_TF32_OVERRIDE", "DISABLE_ADDMM_"),
)


def vendor_variables() -> dict[str, str]:
    """Those of the user's that bear on which kernel a GPU runs, for the record of the environment."""
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(_CHOOSING_KERNELS)}


def private_miopen(slot_folder: Path) -> dict[str, str]:
    """Shared databases would let one slot's search change another's times, and two writers corrupt them.

    The slot starts from a copy of the folder that the user names, so an exported one can be measured.
    """
    if named := os.environ.get(MIOPEN_DATABASES):
        miopen.write_databases(miopen.databases_in(Path(named)), slot_folder / "miopen")
    return {
        MIOPEN_DATABASES: str(slot_folder / "miopen"),
        _MIOPEN_KERNELS: str(slot_folder / "miopen-kernels"),
    }


def child_variables(*, gpu: bool, threads: int, scratch: Path) -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("RAY_AUTH_", *_DROPPED))
    }
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    variables |= _private_tunableop(scratch) if gpu else dict.fromkeys((CUDA_VISIBLE, HIP_VISIBLE), "")
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SOURCE_ROOT), variables.get("PYTHONPATH")]))
    return variables


def _private_tunableop(scratch: Path) -> dict[str, str]:
    """Each slot's GPU is number 0, so all would read and append to one file. A user's own file is copied."""
    if os.environ.get("PYTORCH_TUNABLEOP_ENABLED") == "1":
        name = os.environ.get(_TUNABLEOP_FILE, tunableop.FILE_NAME)
        numbered = name.replace("%d", "0", 1) if "%d" in name else "0".join(os.path.splitext(name))
        with contextlib.suppress(OSError):  # as PyTorch does, start with none
            shutil.copy(numbered, scratch / "tunableop0.csv")
    return {_TUNABLEOP_FILE: str(scratch / "tunableop%d.csv")}
