"""The process that runs jobs, one at a time, for a supervisor that expects it to crash or hang."""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import platform
import signal
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from farm.errors import FarmError
from farm.jobs import Job

if TYPE_CHECKING:
    from farm.worker.context import Context

# The supervisor holds the other end of our standard input, so `read` returns when it dies in any way.
# This process leads its own session, so `kill 0` ends it and its compilers, and nothing else.
_JANITOR = 'read _; rm -rf -- "$1"; kill -9 0'


def main(descriptor: int, scratch: str, owned: str) -> None:
    """`owned` is the folder to remove if the parent dies."""
    if os.getsid(0) != os.getpid():
        raise SystemExit("farm's worker process must be started by its supervisor")
    subprocess.Popen(["sh", "-c", _JANITOR, "sh", owned])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    with contextlib.suppress(OSError):  # if the machine runs out of memory, the kernel should pick us
        Path("/proc/self/oom_score_adj").write_text("1000")

    connection = Connection(descriptor)

    def send(message: dict[str, Any]) -> None:
        connection.send_bytes(json.dumps(message).encode())

    def receive() -> dict[str, Any]:
        return json.loads(connection.recv_bytes())

    try:
        context, hello = _start(receive(), Path(scratch), send, receive)
    except FarmError as error:
        send({"refused": str(error)})
        return
    send(hello)
    while True:
        send(_run(Job(**receive()), context))


def _start(setup: dict[str, Any], scratch: Path, send: Any, receive: Any) -> tuple["Context", dict[str, Any]]:
    if setup["cpus"]:
        os.sched_setaffinity(0, setup["cpus"])  # before torch makes its threads, which inherit it
    import numpy
    import torch

    from farm.cache.store import Cache
    from farm.plugins import Plugin, load_shipped, registrations
    from farm.settings import Settings
    from farm.worker.backends import backend_versions
    from farm.worker.context import Context
    from farm.worker.devices.cpu import Cpu
    from farm.worker.devices.gpu import Gpu

    settings = Settings(**setup["settings"])
    device = Gpu(settings) if setup["gpu"] else Cpu(settings, setup["memory_limit"])
    load_shipped([Plugin(**plugin) for plugin in setup["plugins"]], scratch / "plugins")
    device.pin_settings()
    environment = {
        "target": str(device.target),
        "device": device.name,
        "threads": torch.get_num_threads(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "backends": backend_versions(),
        "system": platform.platform(),
        "precision": device.precision_flags(),
        **device.details(),
    }
    hello = {"environment": environment, "registrations": registrations()}
    gc.freeze()  # later collections need not walk torch's million objects
    cache = Cache(Path(setup["cache"]) if setup["cache"] else scratch)
    return Context(device, settings, send, scratch, cache, setup, receive), hello


def _run(job: Job, context: "Context") -> dict[str, Any]:
    from farm.worker.failures import failure_columns, taints_process

    tainted = False
    try:
        rows = importlib.import_module(job.task).run(job, context)
    except Exception as error:
        rows, tainted = [failure_columns(error)], taints_process(error, context.device.torch_device)
    if not tainted:
        try:
            context.device.finish_case()
        except Exception as error:
            rows, tainted = [failure_columns(error)], True
    return {"rows": rows, "tainted": tainted}


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
