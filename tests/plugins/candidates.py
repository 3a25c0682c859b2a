"""Gemm candidates with planted speeds and faults. K picks the story."""

import ctypes
import itertools
import os
import time
from pathlib import Path

import torch

from registry import Unsupported, implementation

FAULTS, TIED, BROKEN_DEFAULT, LUCKY, GATED = range(11, 16)
BEHAVIOURS = (
    *("slow", "fast", "middling", "declined", "raises", "wrong", "segfault", "hang", "late_segfault"),
    *("late_wrong", "cached", "scribbles", "half", "tf32_left_on", "tf32_for_a_moment"),
)
PAUSES = {"slow": 0.004, "middling": 0.002, "fast": 0.0005}


def _marker(name):
    return Path(os.environ["FAULT_FOLDER"]) / name


def _is_first_process(story, behaviour):
    """Whether no other process has built this candidate."""
    first = _marker(f"first-{story}-{behaviour}")
    if not first.exists():
        first.write_text(str(os.getpid()))
    return first.read_text() == str(os.getpid())


def _pausing(seconds):
    def gemm(a, b):
        time.sleep(seconds)
        return a @ b

    return gemm


def _faulty(behaviour):
    """Each would be the fastest, if it were allowed to win."""
    calls, kept = itertools.count(), {}

    def gemm(a, b):
        late = (
            next(calls) > 1
            and behaviour.startswith("late")
            and time.monotonic() > kept.setdefault(0, time.monotonic() + 0.02)
        )
        if behaviour == "raises":
            raise ValueError("planted")
        if behaviour == "segfault" or (behaviour == "late_segfault" and late):
            ctypes.string_at(0)
        if behaviour == "hang":
            time.sleep(600)
        if behaviour == "wrong" or (behaviour == "late_wrong" and late):
            return a @ b + 1
        if behaviour == "cached":
            return kept.setdefault(a.data_ptr(), a @ b)
        if behaviour == "half":
            return (a.bfloat16() @ b.bfloat16()).float()
        torch.backends.cuda.matmul.allow_tf32 = behaviour.startswith("tf32")
        product = a @ b
        torch.backends.cuda.matmul.allow_tf32 = behaviour == "tf32_left_on"
        if behaviour == "scribbles":
            a.zero_()
        return product

    return gemm


@implementation("gemm", name="planted", target="cpu", space={"behaviour": BEHAVIOURS})
def build(signature, target, behaviour):
    story = signature.k
    if story == FAULTS and behaviour not in (*PAUSES, "declined"):
        return _faulty(behaviour)
    if behaviour not in PAUSES:
        raise Unsupported("not this one")
    if story == BROKEN_DEFAULT and behaviour == "slow":
        return _faulty("wrong")
    if story == TIED:
        return _pausing(PAUSES["middling"])
    if story == LUCKY and not _is_first_process(story, behaviour):
        return _pausing(PAUSES["slow"])
    if story == GATED and behaviour == "fast" and not _is_first_process(story, behaviour):
        _marker("waiting").touch()
        while not _marker("open").exists():
            time.sleep(0.05)
    return _pausing(PAUSES[behaviour])
