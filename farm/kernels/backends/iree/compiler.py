"""Runs `iree-compile`, in a process of its own since it can crash or stall."""

import functools
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from farm.core import status
from farm.host.tether import is_marked, run_tethered
from farm.kernels.backend import CompileError
from registry import Target, Unsupported

Finished = subprocess.CompletedProcess[str]

_PORTABLE_CPUS = {"x86_64-avx512": "x86-64-v4", "x86_64-avx2": "x86-64-v3", "x86_64-default": "x86-64"}
_LONGEST_LINE = 300
_ERROR = re.compile(r"\berror: (.*)")
_UNKNOWN_GPU = re.compile(r"missing GPU target|Unknown (HIP|ROCM|CUDA) target", re.IGNORECASE)
_GPU_FLAG = re.compile(r"--iree-(?:rocm|cuda)-target=(\S+)")
_NOT_DISTRIBUTED = "op failed to distribute"
_NOT_LOWERED = re.compile(r"failed to legalize operation 'torch\.")
_UNKNOWN_OP = re.compile(r"""torch\.operator\b.*?"torch\.((?:aten|prims)\.\w+)""")
_ATEN_OP = re.compile(r"\btorch\.(aten\.\w+)")


def target_flags(target: Target, *, is_host: bool) -> list[str]:
    """Returns the flags that select the target. `is_host` says that the target is this machine's CPU."""
    # By default IREE would compute float64 in float32.
    common = ["--iree-input-demote-f64-to-f32=false"]
    if target.kind == "rocm":
        return [*common, "--iree-hal-target-device=hip", f"--iree-rocm-target={target.arch}"]
    if target.kind == "cuda":
        return [*common, "--iree-hal-target-device=cuda", f"--iree-cuda-target={_ptx_target(target.arch)}"]
    if is_host:
        cpu = ["--iree-llvmcpu-target-cpu=host"]
    elif target.arch in _PORTABLE_CPUS:
        cpu = [
            "--iree-llvmcpu-target-triple=x86_64-unknown-unknown-eabi-elf",
            f"--iree-llvmcpu-target-cpu={_PORTABLE_CPUS[target.arch]}",
        ]
    else:
        raise Unsupported(f"IREE compiles for {target} only on such a machine")
    return [
        *common,
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        *cpu,
    ]


def _ptx_target(arch: str) -> str:
    """Returns an architecture that IREE knows.

    IREE lacks sm_90 to sm_11x, but it writes PTX, which the driver compiles for any later GPU.
    """
    return "sm_80" if re.match(r"sm_(9\d|1[01]\d)(?!\d)", arch) else arch


def iree_compile(mlir: str, flags: Sequence[str], folder: Path | None = None) -> Finished:
    """Compiles the MLIR, with `folder` as the working directory.

    Raises `CompileError`, or `Unsupported` for something that IREE lacks on a GPU.
    """
    done = _run(mlir, flags, folder)
    if done.returncode:
        raise _failure(done.returncode, done.stderr, flags)
    return done


@functools.lru_cache(maxsize=16)
def ops_not_lowered(mlir: str, flags: tuple[str, ...]) -> frozenset[str]:
    """Returns the ops that IREE cannot lower, such as `aten.lgamma`.

    IREE's own diagnostic is not enough, because it often blames a constant that such an op uses.
    """
    done = _run(mlir, [*flags, "--compile-to=input", "--mlir-print-ir-after-failure"])
    if not _NOT_LOWERED.search(done.stderr):
        return frozenset()
    left = done.stderr.partition("IR Dump After")[2]
    # An unknown op stops IREE early, so the dump then also holds ops that IREE could lower.
    return frozenset(_UNKNOWN_OP.findall(left) or _ATEN_OP.findall(left))


def _run(mlir: str, flags: Sequence[str], folder: Path | None = None) -> Finished:
    from iree.compiler.tools.binaries import find_tool

    # The source goes through a pipe, so that no path finds its way into the binary.
    command = [find_tool("iree-compile"), "-", "--mlir-disable-threading", *flags]
    if not is_marked():  # An export compiles in the coordinator, where nothing else would end the compiler.
        return run_tethered(command, variables=os.environ, text_in=mlir, cwd=folder)
    return subprocess.run(command, input=mlir, cwd=folder, capture_output=True, text=True, errors="replace")


def _failure(code: int, output: str, flags: Sequence[str]) -> Exception:
    # A diagnostic quotes whole ops, with every attribute on one line.
    details = "\n".join(line[:_LONGEST_LINE] for line in output.splitlines() if line.strip())
    errors = _ERROR.findall(details)
    if unknown := _UNKNOWN_GPU.search(output):
        gpu = " ".join(_GPU_FLAG.findall(" ".join(flags)))
        return Unsupported(f"this IREE does not support the GPU {gpu}: {unknown[0]}\n{details}")
    if errors and _NOT_DISTRIBUTED in errors[0]:
        return Unsupported(
            f"IREE's code generator cannot distribute this op over this GPU's threads\n{details}"
        )
    if code < 0:
        return CompileError(f"iree-compile died of {signal.Signals(-code).name}\n{details}", status.CRASH)
    return CompileError(f"iree-compile failed: {errors[0] if errors else f'exit status {code}'}\n{details}")
