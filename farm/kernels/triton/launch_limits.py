"""Lists the configs of a call's Triton kernels that cannot launch on a GPU, which need not be present.

The call runs here and only records its launches. A child process compiles them, with this module as its program.
"""

import contextlib
import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from farm.kernels.triton.portable_launch import pickle_launch
from farm.kernels.triton.steering import prune_configs, text_of
from farm.kernels.triton.stub_driver import stand_ins, use_stub_driver
from registry import Target, TensorSpec

_log = logging.getLogger(__name__)
_SECONDS_PER_LAUNCH = 60
_MOST_CUDA_PROGRAMS = (2**31 - 1, 65535, 65535)


def configs_that_cannot_launch(
    call: Callable[..., Any], specs: Sequence[TensorSpec], target: Target
) -> list[str]:
    """Returns a line with the reason for each config that cannot launch when `call` gets tensors of these specs.

    A kernel without an autotuner counts as one config. What could not be compiled here is logged as a warning.
    """
    launches = _record_launches(call, specs, target)
    labels, pickles = list(launches.values()), list(launches)
    reasons: list[str | None] = []
    while len(reasons) < len(pickles):
        reasons += _compile_in_child(pickles[len(reasons) :], target)
    lines = []
    for label, reason in zip(labels, reasons, strict=True):
        if reason is None:
            _log.warning("%s could not be compiled here, so it was not checked for %s", label, target.arch)
        elif reason:
            lines.append(f"{label}: {reason}")
    return list(dict.fromkeys(lines))


def _record_launches(
    call: Callable[..., Any], specs: Sequence[TensorSpec], target: Target
) -> dict[bytes, str]:
    """Returns the label of each distinct launch, by its pickle. Every config is a launch."""
    launches: dict[bytes, str] = {}
    config_text = ""

    def try_configs(tuner: Autotuner, *args: Any, **kwargs: Any) -> None:
        nonlocal config_text
        for config in prune_configs(tuner, args, kwargs):
            tuner.best_config, config_text = config, f" with {text_of(config)}"
            if config.pre_hook:
                config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        tuner.nargs, config_text = None, ""

    def record(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if callable(grid):
            grid = grid(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        launch = pickle_launch(kernel, args, kwargs | {"grid": tuple(grid or (1,))})
        launches[launch] = kernel.fn.__name__ + config_text

    with (
        use_stub_driver(target),
        mock.patch.object(Autotuner, "run", try_configs),
        mock.patch.object(InterpretedFunction, "run", record),
        mock.patch.object(JITFunction, "run", record),
    ):
        try:
            call(*stand_ins(specs))
        except Exception as error:  # The call may need a real GPU, or real values.
            _log.warning("not every launch was checked for %s, since the call raised %r", target.arch, error)
    return launches


def _compile_in_child(launches: list[bytes], target: Target) -> list[str | None]:
    """Returns the reasons of the first launches, at least one. "" is a pass, and None is unknown."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder:
        (answers := Path(folder, "answers")).touch()
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-m", __name__, str(answers)],
                input=pickle.dumps((target, launches)),
                env=environment,
                capture_output=True,
                timeout=_SECONDS_PER_LAUNCH * (len(launches) + 1),
                check=False,
            )
        reasons = [None if line == "?" else line for line in answers.read_text().splitlines()]
    # If the child ended early, the next launch crashed the compiler or took too long.
    return reasons if len(reasons) == len(launches) else [*reasons, None]


def _why_it_cannot_launch(launch: bytes, target: Target) -> str:
    """Returns one line, which is empty if it can launch and "?" if the kernel could not be rebuilt."""
    try:
        kernel, args, kwargs = pickle.loads(launch)
    except Exception:
        return "?"
    for axis, (size, most) in enumerate(zip(kwargs["grid"], _MOST_CUDA_PROGRAMS, strict=False)):
        if target.kind == "cuda" and size > most:
            return f"axis {axis} of its grid has {size:,} programs, and the limit is {most:,}"
    try:
        kernel.run(*args, warmup=False, **kwargs)
    except triton.OutOfResources as error:
        unit = "bytes of shared memory" if error.name == "shared memory" else error.name
        return f"it needs {error.required:,} {unit}, and the limit is {error.limit:,}"
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        message = getattr(cause, "error_message", None) or str(cause) or type(cause).__name__
        return f"it does not compile: {' '.join(message.split())[:300]}"
    return ""


def _answer_parent() -> None:
    target, launches = pickle.load(sys.stdin.buffer)
    with use_stub_driver(target), open(sys.argv[1], "w") as answers:
        for launch in launches:
            print(_why_it_cannot_launch(launch, target), file=answers, flush=True)


if __name__ == "__main__":
    _answer_parent()
