"""A gemm that misbehaves on purpose. K picks the fault, and any other K is computed correctly."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from registry import Unsupported, implementation

SEGFAULT, SILENT_EXIT, NATIVE_HANG, EXCEPTION, MEMORY_HOG, WRONG, DECLINED = range(101, 108)
DEVICE_ERROR, KILLS_SUPERVISOR, WAITS_WITH_COMPILER, FAILS_UNTIL_FIXED, BAD_BUILDER, KILLED_ONCE = range(
    108, 114
)
KEEPS_MEMORY, NEEDS_MEMORY, DAMAGES_PROCESS = range(114, 117)

_kept = {}


def _supervisor():
    """A worker's parent is the template that it was forked from."""
    return psutil.Process().parent().parent()


def _marker(name):
    return Path(os.environ["FAULT_FOLDER"]) / name


def _meet(own_name, other_name):
    """Waits until the other device has a case too, so that neither can take all cases before the other starts."""
    _marker(own_name).touch()
    while not _marker(other_name).exists():
        time.sleep(0.05)


@implementation("gemm", name="faulty", target="cpu")
def build(signature, target):
    fault = signature.k
    if fault == DECLINED:
        raise Unsupported("not this one")
    if fault == BAD_BUILDER:
        return "not a function"

    def gemm(a, b):
        if os.environ.get("FAULT_SOUND_DEVICE"):
            _meet("sound", "broken")
        if os.environ.get("FAULT_BROKEN_DEVICE"):
            _meet("broken", "sound")
            raise RuntimeError("this device is broken")
        if fault in (KEEPS_MEMORY, NEEDS_MEMORY, DAMAGES_PROCESS) and fault not in _kept:
            _kept[fault] = b"x" * (600 << 20) * (fault != DAMAGES_PROCESS)
            time.sleep(0.3)
        if fault == SEGFAULT or (fault != DAMAGES_PROCESS and DAMAGES_PROCESS in _kept):
            ctypes.string_at(0)
        elif fault == SILENT_EXIT:
            print("last words", file=sys.stderr)
            os._exit(0)
        elif fault == NATIVE_HANG:
            while True:
                ctypes.PyDLL(None).sleep(1000)  # holds the GIL
        elif fault == EXCEPTION:
            raise ValueError("planted \x1b[31m<b>exception</b>")
        elif fault == MEMORY_HOG:
            hoard = [b"x" * (64 << 20) for _ in range(64)]
            time.sleep(len(hoard))
        elif fault == WRONG:
            return a @ b + 1
        elif fault == DEVICE_ERROR:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        elif fault == KILLS_SUPERVISOR:
            _supervisor().kill()
            time.sleep(60)
        elif fault == WAITS_WITH_COMPILER and not _marker("go").exists():
            compiler = subprocess.Popen(["sleep", "600"], start_new_session=True)
            _marker("partial").write_text(f"{_supervisor().pid} {os.getpid()} {compiler.pid}")
            _marker("partial").rename(_marker("waiting"))
            while not _marker("go").exists():
                time.sleep(0.05)
        elif fault == FAILS_UNTIL_FIXED and not _marker("fixed").exists():
            raise RuntimeError("not fixed yet")
        elif fault == KILLED_ONCE and not _marker("killed").exists():
            _marker("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return a @ b

    return gemm
