"""`farm.check` checks and times one kernel in the caller's process."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from farm.checking.interpreter import Launches, watching_interpreter
from farm.core.arguments import WrongType, type_checked
from farm.core.check_result import CheckResult
from farm.core.checks import HARD, PLAIN, Mismatch
from farm.core.errors import FarmError, log
from farm.core.status import MISMATCH
from registry.errors import ParseError, RegistryError


@type_checked
def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Any,
    *,
    values: str = HARD,
    domain: Any = None,
    tolerance: Any = None,
    backward: bool = False,
    device: Any = None,
    threads: int = 1,
    **keywords: Any,
) -> CheckResult:
    """Checks a kernel as `farm run` does, and times it in turns with the reference. It stores and registers nothing.

    `inputs` is a function that takes the `keywords` and returns the arguments, or else the arguments themselves.
    `values`, `domain` and `tolerance` are those of `@problem`. With `backward`, the gradients are checked too.
    A kernel that fails gives a false result. An exception of the reference or of `inputs` reaches the caller.
    """
    from farm.measure.in_process import check_here
    from registry.problems.given import CallersProblem, GivenProblem

    if values not in (HARD, PLAIN):
        raise FarmError(f'farm.check: values is "{HARD}" or "{PLAIN}", not {values!r}')
    if keywords and not callable(inputs):
        raise WrongType(f"farm.check: {min(keywords)} is a keyword for inputs, but inputs is not a function")
    try:
        problem = (
            CallersProblem(reference, inputs, keywords)
            if callable(inputs)
            else GivenProblem(reference, inputs)
        )
        problem.state_limits(tolerance, domain, values)
        result = _with_stray_accesses(
            partial(check_here, kernel, problem, backward=backward, device=device, threads=threads)
        )
    except (ParseError, RegistryError) as error:
        raise FarmError(f"farm.check: {str(error).removeprefix('problem farm.check: ')}") from None
    if not result and "PYTEST_CURRENT_TEST" in os.environ:
        # pytest's assert cuts a long repr short, but a failed test shows its whole log.
        log.warning("%r", result)
    return result


def _with_stray_accesses(run_check: Callable[[], CheckResult]) -> CheckResult:
    """Runs the check, and fails it if an interpreted Triton kernel has reached outside a tensor."""
    result = CheckResult(status=MISMATCH)
    try:
        with watching_interpreter(Launches(), limits_work=False):
            result = run_check()
    except Mismatch as stray:
        # The result already tells of the stray access, unless the code around the launch has caught it.
        if str(stray) not in result.message:
            return replace(result, status=MISMATCH, message=str(stray), median_us=None, speedup=None)
    return result
