"""Gives the native builds of `farm check` their own time limit, also when one starts inside a call."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from farm.host.replies import Phase
from farm.host.time_limit import build_phase
from farm.kernels.native.context import building_for
from farm.measure.workspace import Workspace


@contextlib.contextmanager
def reporting_builds(workspace: Workspace) -> Iterator[Workspace]:
    """Yields the workspace to use in the block. After a build, the phase that it was in goes on."""
    latest = "building"

    def report(phase: Phase) -> None:
        nonlocal latest
        latest = phase.name or latest
        workspace.report(phase)

    def in_phase(name: str) -> contextlib.AbstractContextManager[None]:
        return build_phase(workspace.report, name, workspace.settings.build_timeout, latest)

    with building_for(target=workspace.device.target, in_phase=in_phase):
        yield replace(workspace, report=report)
