"""On a node's PYTHONPATH, this gives a GPU slot's child a `torch.cuda` that computes on the CPU.

It tests how farm hands out GPUs and work. Only the tests marked `gpu` say anything about a real one.
"""

import os
import sys
import time
from types import SimpleNamespace
from unittest import mock


class Event:
    def __init__(self, enable_timing):
        self.at = 0.0

    def record(self):
        self.at = time.perf_counter()

    def query(self):
        return False

    def elapsed_time(self, later):
        return 1e3 * (later.at - self.at)


if "farm.worker.child" in sys.orig_argv and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
    import torch

    from farm.worker.devices import gpu

    properties = SimpleNamespace(
        name="Pretend A100", major=8, minor=0, L2_cache_size=64, total_memory=1 << 32, uuid=visible
    )
    cuda = SimpleNamespace(
        Event=Event,
        device_count=lambda: len(visible.split(",")),
        get_device_properties=lambda index: properties,
        mem_get_info=lambda: (1 << 32, 1 << 32),
        **dict.fromkeys(("synchronize", "_sleep", "memory_reserved", "memory_allocated"), lambda *_: 0),
    )
    gpu.torch = mock.Mock(wraps=torch, cuda=cuda, device=lambda *_: torch.device("cpu"))
    gpu.torch.configure_mock(version=torch.version, int32=torch.int32)
    gpu._LEAST_FLUSH_BYTES = 0
