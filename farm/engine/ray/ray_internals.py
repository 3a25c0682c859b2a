"""Every use of Ray's private names. A rename in Ray fails loudly here, before anything starts."""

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
    """Nodes started inside listen on loopback only and have no API server.

    That server starts even without the dashboard, queries cloud metadata addresses and reports usage.
    """
    with (
        mock.patch.multiple(node.Node, start_api_server=_skip, start_monitor=_skip, start_log_monitor=_skip),
        loopback_only(),
    ):
        yield


def loopback_only() -> contextlib.AbstractContextManager[Any]:
    """Keeps Ray from finding this machine's address by opening a socket towards a public one."""
    return mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def quiet_driver() -> contextlib.AbstractContextManager[Any]:
    """Keeps Ray's notices about dead workers off standard output, which carries data."""
    return mock.patch.object(worker, "listen_error_messages", _skip)


def forget_token() -> None:
    """Ray reads its token once per process, but each embedded run has a new one."""
    AuthenticationTokenLoader.instance().reset_cache()


def discovered_address() -> str:
    """What `auto` means on this machine. Raises `ConnectionError` if no Ray is running."""
    return services.get_ray_address_from_environment("auto", None)


def has_local_node() -> bool:
    """A driver needs a raylet on its own machine, and Ray waits long before it says so."""
    return bool(services.find_node_ids())


def embedded_raylet() -> psutil.Process:
    return psutil.Process(worker._global_node.all_processes[ray_constants.PROCESS_TYPE_RAYLET][0].process.pid)
