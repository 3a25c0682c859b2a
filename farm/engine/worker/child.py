"""The process that runs jobs, one at a time, for a supervisor that expects it to crash or hang."""

import gc
import importlib
import os
import platform
import sys
from pathlib import Path
from typing import Any

from farm.core import status
from farm.core.errors import FarmError
from farm.core.jobs import Job
from farm.engine.messages import SlotSetup
from farm.engine.worker.context import Context
from farm.host.child import Parent
from farm.kernels.backends import backend_versions
from farm.kernels.devices import device_type
from farm.kernels.devices._type import Share
from farm.kernels.plugins import load_shipped, registrations
from farm.store.cache.folder import Cache


def main() -> None:
    parent = Parent()
    serve(parent.receive(), parent)


def serve(setup: SlotSetup, parent: Parent) -> None:
    """Until it is sent None."""
    try:
        context, hello = _start(setup, parent)
    except FarmError as error:
        parent.send({"refused": str(error)})
        return
    parent.send(hello)
    while (job := parent.receive()) is not None:
        parent.send(_run(job, context))


def _start(setup: SlotSetup, parent: Parent) -> tuple[Context, dict[str, Any]]:
    if setup.cpus:
        os.sched_setaffinity(0, setup.cpus)  # before torch makes its threads, which inherit it

    import torch

    share = Share(
        host_bytes=setup.memory_limit,
        device_bytes=setup.device_memory_limit,
        uses_device=setup.uses_device,
        folder=Path(setup.folder) if setup.folder else None,
    )
    device = device_type(setup.device).open(setup.settings, share)
    load_shipped(setup.plugins, parent.scratch / "plugins")
    if not setup.is_plain:
        device.prepare_for_cases()
    environment = {
        "target": str(device.target),
        "device": device.name,
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": getattr(sys.modules.get("numpy"), "__version__", None),
        "backends": backend_versions(),
        "system": platform.platform(),
        "precision": device.precision_flags(),
        **device.details(),
    }
    gc.freeze()  # later collections need not walk torch's million objects
    cache = Cache(Path(setup.cache or parent.scratch))
    context = Context(device, setup, cache, parent.scratch, parent.send, parent.receive)
    return context, {
        "environment": environment,
        "registrations": registrations(),
        "process": os.getpid(),
        "free_device_bytes": device.memory_bytes() if setup.uses_device else 0,
    }


def _run(job: Job, context: Context) -> dict[str, Any]:
    from farm.measure.failures import failure_columns, taints_process
    from farm.measure.memory import TooLarge

    tainted = too_large = False
    context.device.start_case()
    try:
        rows = importlib.import_module(job.task.module).run(job, job.task, context)
    except Exception as error:
        rows, tainted = [failure_columns(error)], taints_process(error, context.device.torch_device)
        # A CPU slot's room is its limit. A GPU's is what earlier cases have left free.
        too_large = isinstance(error, TooLarge) and context.device.torch_device.type == "cpu"
        if job.winner and rows[0]["status"] == status.UNSUPPORTED:
            cause = f"the tuning database's winner cannot run: {rows[0]['message']}"
            rows = [{"status": status.ERROR, "message": cause}]
    if not tainted:
        try:
            context.device.finish_case()
        except Exception as error:
            rows, tainted = [failure_columns(error)], True
    if any(row.get("median_us") is not None for row in rows):
        # A row that a side or a helper timed already has that process's own observations.
        observed = context.device.observed_columns()
        rows = [row if row.get("median_us") is None else observed | row for row in rows]
    inheritable = not too_large and any(row.get("status") == status.OUT_OF_MEMORY for row in rows)
    return {"rows": rows, "tainted": tainted, "inheritable": inheritable}


if __name__ == "__main__":
    main()
