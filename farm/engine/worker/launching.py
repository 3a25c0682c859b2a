"""Starts the child process of a slot."""

import contextlib
import os
from collections.abc import Mapping

from farm.core.errors import FarmError
from farm.core.jobs import Launch
from farm.engine.messages import SlotSetup
from farm.host.process import ChildProcess
from farm.kernels.devices import device_types

# These would lower precision behind the flags that farm pins.
_DROPPED = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def launched(setup: SlotSetup, launch: Launch, device_variables: Mapping[str, str]) -> ChildProcess:
    """The child has been sent the setup, which it answers with its environment."""
    child = started("farm.engine.worker.child", setup, launch, device_variables)
    child.send(setup)
    return child


def started(
    module: str, setup: SlotSetup, launch: Launch, device_variables: Mapping[str, str]
) -> ChildProcess:
    variables = {
        name: each for name, each in os.environ.items() if not name.startswith(("RAY_AUTH_", *_DROPPED))
    }
    variables |= dict.fromkeys(_THREADS, str(setup.settings.threads))
    for other in device_types().values():
        variables |= {} if other.name == setup.device else other.hiding
    try:
        child = ChildProcess(
            module,
            variables | dict(device_variables) | dict(launch.variables),
            python=launch.python,
            memory_limit=setup.memory_limit,
            folder=setup.folder,
            owns_folder=not setup.is_helper,
        )
    except OSError as error:
        raise FarmError(f"cannot start a worker process: {error}") from None
    if setup.cpus:
        with contextlib.suppress(OSError):  # so that its imports disturb no other slot
            os.sched_setaffinity(child.pid, setup.cpus)
    return child
