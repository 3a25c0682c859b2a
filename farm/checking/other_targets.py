"""Compiles a kernel's CUDA or HIP for the GPUs of `farm check --target`, which need not be present."""

import faulthandler
import importlib
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from farm.checking.build_phases import reporting_builds
from farm.checking.forking import Send, run_in_fork
from farm.core import status
from farm.core.errors import FarmError
from farm.core.jobs import CaseJob
from farm.core.rows import Row
from farm.engine.worker.cases import case_to_build, parse_case
from farm.kernels.native.description import BuiltLibrary
from farm.kernels.native.discovery import Discovery, compile_without_device
from farm.kernels.native.extensions import hooks
from farm.kernels.triton.installed import is_interpreter_on
from farm.measure.failures import failure_columns
from farm.measure.workspace import Workspace
from registry import Signature, Target, Unsupported
from registry.implementations import implementations_for
from registry.problems.case import ProblemCase

COMPILED = "compiled"
"""This status says that the kernel compiles for a target. It has not run, so it may well be wrong."""
_MOST_BYTES, _MOST_FLOPS = 64 << 20, 10**10


@dataclass(frozen=True)
class TargetResult:
    """A TargetResult says what has come of compiling one kernel for one target."""

    target: Target
    status: str | None = None
    """This is None if the kernel has asked for no GPU code."""
    message: str = ""
    implementation: str | None = None
    kernels: list[dict[str, Any]] = field(default_factory=list)
    early_end: Row | None = None
    """This would be the row of what has stopped the code before it asked for any GPU code."""
    has_imported_extensions: bool = False


def compile_for_targets(job: CaseJob, targets: Sequence[Target], workspace: Workspace) -> list[TargetResult]:
    """Each target gets a fork of its own, since the kernel's code keeps the stand-ins that it is given."""
    case = parse_case(*case_to_build(job))
    name = job.candidate.implementation
    if not any(entry.is_users_own and name in ("", entry.name) for entry in implementations_for(case)):
        return []
    results: list[TargetResult] = []
    for target in targets:
        workspace.enter(f"compiling for {target.arch}", seconds=math.inf)  # The inner fork has the limits.
        results.append(_compile_in_fork(case, job, target, workspace))
        if results[-1].has_imported_extensions:  # The import is slow, and the next fork then inherits it.
            importlib.import_module(hooks.MODULE)
    return results


def _compile_in_fork(case: Signature, job: CaseJob, target: Target, workspace: Workspace) -> TargetResult:
    def work(send: Send) -> None:
        # The check itself runs this code again, with its prints, its breakpoints and its crashes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.breakpointhook = lambda *_, **__: None
        faulthandler.disable()
        torch.set_num_threads(1)  # The threads of the parent's pool are gone.
        with reporting_builds(replace(workspace, report=send)) as own:
            own.enter_building(f"compiling for {target.arch}")
            result = _compile(case, job, target)
            send(replace(result, has_imported_extensions=hooks.MODULE in sys.modules))

    messages: list[Any] = []
    if death := run_in_fork(work, messages.append):
        return TargetResult(target, early_end={"status": death.status, "message": death.message})
    return messages[-1]


def _compile(case: Signature, job: CaseJob, target: Target) -> TargetResult:
    try:
        found = compile_without_device(case, job.candidate, target)
        is_refused = isinstance(found.early_end, FarmError | Unsupported) and not found.has_reached_call
        # A function that does not suit the case has compiled, but would be refused on the GPU too.
        if found.early_end and is_refused and not job.is_isolated and _gpu_libraries(found):
            raise found.early_end
    except Exception as error:
        failure = failure_columns(error)
        return TargetResult(target, failure["status"], f"{target.arch}: {failure['message']}")
    libraries = _gpu_libraries(found)
    early_end = failure_columns(found.early_end) if found.early_end else None
    if not libraries:
        # A call on stand-ins proves nothing, and neither does an operation that needs real values.
        is_doubtful = found.has_reached_call or "meta" in str(found.early_end).lower()
        is_kept = isinstance(found.early_end, Unsupported) or not is_doubtful
        return TargetResult(target, early_end=early_end if is_kept else None)
    kernels = [kernel for library in libraries for kernel in library.kernels]
    lines = [f"{target.arch}: {kernel}" for kernel in kernels] or [
        f"{target.arch}: it compiles, but has no kernel"
    ]
    if early_end:
        reason = (early_end["message"] or "").partition("\n")[0]
        lines.append(f"{target.arch}: any later build is unchecked, since the code stopped here: {reason}")
    records = [{"target": target.arch, **asdict(kernel)} for kernel in kernels]
    return TargetResult(target, COMPILED, "\n".join(lines), found.implementation, records)


def _gpu_libraries(found: Discovery) -> list[BuiltLibrary]:
    return [library for library in found.libraries if library.is_for_gpu]


def row_without_running(results: Sequence[TargetResult], job: CaseJob, here: Target) -> Row | None:
    """Returns the job's row, or None if the kernel is to be checked on this machine's device too."""
    statuses = [result.status for result in results if result.status]
    failure = next((found for found in statuses if found in status.FAILURES), None)
    if failure or (statuses and here.kind == "cpu"):
        row: Row = {"status": failure or (COMPILED if COMPILED in statuses else status.UNSUPPORTED)}
        name = next(filter(None, (result.implementation for result in results)), None)
        return row | {"implementation": name} if name else row
    if results and job.is_isolated and is_too_large(job, here):
        message = (
            f"{_nothing_compiled(results)}, and it is too large to check here; leave out --target for that"
        )
        return results[0].early_end or {"status": status.UNSUPPORTED, "message": message}
    return None


def with_results(row: Row, results: Sequence[TargetResult], job: CaseJob) -> dict[str, Any]:
    """Returns the row with what was compiled, in its message and in the column `compiled_kernels`."""
    lines, message = [result.message for result in results if result.message], row.get("message")
    if results and not lines:
        early_end = results[0].early_end or {}
        if row["status"] == status.UNSUPPORTED == early_end.get("status"):
            message = early_end["message"]  # The target's reason says more than that this device is no GPU.
        elif row["status"] == status.UNSUPPORTED and early_end:
            lines = [f"{results[0].target.arch}: nothing was compiled: {early_end['message']}"]
        if row["status"] == status.OK and job.is_isolated:
            lines = [_nothing_compiled(results)]
    is_compiled = any(result.status == COMPILED for result in results)
    return {
        **row,
        "message": "\n".join(filter(None, (message, *lines))) or None,
        "compiled_kernels": [kernel for result in results for kernel in result.kernels]
        if is_compiled
        else None,
    }


def _nothing_compiled(results: Sequence[TargetResult]) -> str:
    """Returns the words for a solution that has asked for no GPU code."""
    return f"it compiles no CUDA or HIP for {' or '.join(result.target.arch for result in results)}"


def is_too_large(job: CaseJob, here: Target) -> bool:
    """Says whether a problem that is sized for a GPU would keep this machine busy for long."""
    if here.kind != "cpu" or is_interpreter_on():
        return False
    case = parse_case(*case_to_build(job))
    if not isinstance(case, ProblemCase):
        return False
    return Signature.bytes(case) + case.held_bytes() > _MOST_BYTES or case.flops() > _MOST_FLOPS
