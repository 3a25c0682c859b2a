"""Holds every use of Ray's private names. If Ray renames one, farm fails here before anything starts."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil
from ray._private import node, ray_constants, services, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]


def _skip(*args: Any, **kwargs: Any) -> None:
    pass


@contextlib.contextmanager
def contacting_nobody() -> Iterator[None]:
    """Makes the nodes that start in this block listen only on loopback, and run no API server.

    That server starts even without the dashboard, queries cloud metadata addresses and reports usage.
    """
    with (
        mock.patch.multiple(node.Node, start_api_server=_skip, start_monitor=_skip, start_log_monitor=_skip),
        loopback_only(),
    ):
        yield


def without_agents() -> contextlib.AbstractContextManager[Any]:
    """Starts nodes without their two agents, which serve metrics and runtime environments. farm uses neither,
    and Ray would wait for both.
    """
    start = services.start_ray_process
    # The raylet must have processes to watch. These wait on its pipe, and end with it.
    changes = {"--dashboard_agent_command": "cat", "--runtime_env_agent_command": "cat"}
    ports = (
        "--metrics-agent-port",
        "--metrics_export_port",
        "--runtime_env_agent_port",
        "--dashboard_agent_listen_port",
    )
    changes |= dict.fromkeys(ports, "-1")

    def start_without_agents(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:
            command = [word for word in command if word.partition("=")[0] not in changes]
            command += [f"{name}={value}" for name, value in changes.items()]
        return start(command, kind, **options)

    return mock.patch.object(services, "start_ray_process", start_without_agents)


def loopback_only() -> contextlib.AbstractContextManager[Any]:
    """Keeps Ray from finding this machine's address by opening a socket towards a public one."""
    return mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def quiet_driver() -> contextlib.AbstractContextManager[Any]:
    """Keeps Ray's notices about dead workers off standard output, which carries data."""
    return mock.patch.object(worker, "listen_error_messages", _skip)


def forget_token() -> None:
    """Makes Ray read its token again. Ray reads it once per process, but each embedded run has a new one."""
    AuthenticationTokenLoader.instance().reset_cache()


def discovered_address() -> str:
    """Returns the address that `auto` means on this machine. Raises `ConnectionError` if no Ray is running."""
    return services.get_ray_address_from_environment("auto", None)


def has_local_node() -> bool:
    """Says whether a raylet runs on this machine. A driver needs one, and Ray is slow to report its absence."""
    return bool(services.find_node_ids())


def embedded_raylet() -> psutil.Process:
    """Returns the raylet process of the private cluster."""
    return psutil.Process(worker._global_node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process.pid)
