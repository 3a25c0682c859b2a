"""Starts the head of a private Ray in this process. It contacts nobody, and ends with this process."""

import contextlib
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import ray

from farm.core.settings import PRIVATE_RAY_VARIABLE
from farm.engine.ray import ray_internals
from farm.host.gpus import set_variables
from farm.host.tether import kill_all_but_watchers, start_watcher, tethered_folder

OBJECT_STORE_BYTES = 100 << 20
_LONGEST_TEMP_DIR = 43  # A socket path holds 107 bytes, and Ray appends up to 64.

# If the coordinator is killed, this script ends Ray's workers and removes the temporary folder.
_CLEANUP_SCRIPT = 'read _; folder=$1; shift; kill -9 "$@" 2>/dev/null; rm -rf -- "$folder"'


def ray_folder(folder: str) -> str:
    """Returns Ray's place in a node's folder. Ray opens its own folder to every user, so that lies inside ours."""
    return f"{folder}/r"


@contextlib.contextmanager
def private_node(token: str, own_address: str | None = None) -> Iterator[str]:
    """Makes a node that starts in this block private, and yields the folder for its files.

    Without `own_address`, the node listens only on loopback.
    """
    ray_internals.require_tokens()
    short_enough = (
        len(os.fsencode(tempfile.gettempdir())) + len(ray_folder("/farm-12345678")) <= _LONGEST_TEMP_DIR
    )
    variables = {
        PRIVATE_RAY_VARIABLE: "1",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps Ray from seeking its address.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        "RAY_worker_niceness": "0",  # At Ray's 15, any other process would take a kernel's core.
        # Only a dashboard would read these events, and sending the last ones delays the end of every command.
        "RAY_task_events_report_interval_ms": "0",
        # These are meant for another cluster.
        **dict.fromkeys(("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_GCS_SERVER_PORT")),
        # These would ask for a runtime environment.
        **dict.fromkeys(("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")),
    }
    with (
        tethered_folder("farm-", None if short_enough else "/tmp") as folder,
        set_variables(variables),
        ray_internals.contacting_nobody(own_address),
        ray_internals.without_agents(),
    ):
        yield folder


@contextlib.contextmanager
def private_head(token: str, own_address: str | None = None, **resources: int) -> Iterator[str]:
    """Starts a head and connects to it. Yields the folder of its files."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(private_node(token, own_address))
        stack.callback(ray.shutdown)
        init_ray(
            address="local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=ray_folder(folder),
            # Ray's monitor would kill the supervisor for its child's memory; the supervisor watches instead.
            _system_config={"memory_monitor_refresh_ms": 0},
            **resources,
            **({"_node_ip_address": own_address} if own_address else {}),
        )
        stack.enter_context(_cleanup_process(folder))
        yield folder


@contextlib.contextmanager
def _cleanup_process(folder: str) -> Iterator[None]:
    raylet = ray_internals.embedded_raylet()
    with start_watcher(_CLEANUP_SCRIPT, folder, *(str(child.pid) for child in raylet.children())) as sh:
        try:
            yield
        finally:
            helpers = raylet.children(recursive=True) if raylet.is_running() else []
            ray.shutdown()
            sh.kill()
            kill_all_but_watchers(helpers)


def init_ray(**options: Any) -> None:
    """Calls `ray.init` so that it prints nothing, and leaves the handler of SIGTERM as it was."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGTERM)
    ray_internals.forget_token()
    try:
        with ray_internals.quiet_driver(), warnings.catch_warnings(action="ignore"):
            ray.init(log_to_driver=False, logging_level="ERROR", **options)
    finally:
        if on_main_thread and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # Ray installs its own, which just exits.
