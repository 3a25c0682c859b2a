"""The usual method as a serial script: a full float64 reference and 100 timed calls for each case.

Prints each case's key and median in microseconds as JSON. `throughput.py` and `gpu.py` run it.
"""

import argparse
import json
import statistics
import time

import torch

import farm
from farm.core.settings import Settings
from farm.kernels.devices.cpu.device import Cpu
from farm.kernels.input_values import torch_dtype
from farm.kernels.kernel import as_tuple
from registry import Target
from registry.catalog import op_named
from registry.implementations import select

WARM_UP_CALLS, TIMED_CALLS = 3, 100


def measure(signature, device: str) -> float:
    target = Target("cpu" if device == "cpu" else "rocm" if torch.version.hip else "cuda", "")
    _, function = select(signature, target)
    inputs = [
        torch.empty_strided(spec.shape, spec.strides, dtype=torch_dtype(spec.dtype), device=device).uniform_(
            -1, 1
        )
        for spec in signature.inputs()
    ]
    expected = as_tuple(
        op_named(signature.op).reference(signature, *(each.double().cpu() for each in inputs))
    )[0]
    error = as_tuple(function(*inputs))[0].double().cpu() - expected
    if error.std() > 0.02 * expected.std():
        raise SystemExit(f"wrong answer for {signature.command()}")
    samples = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        started = time.perf_counter()
        function(*inputs)
        if device != "cpu":
            torch.cuda.synchronize()
        samples.append(time.perf_counter() - started)
    return 1e6 * statistics.median(samples[WARM_UP_CALLS:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list")
    parser.add_argument("--max-batch", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep-memory", action="store_true", help="with farm's settings of the allocator")
    options = parser.parse_args()
    if options.keep_memory:
        Cpu(Settings(), 0).prepare_for_cases()
    if options.device == "cpu":
        torch.set_num_threads(1)
    cases = farm.parse(options.list, max_batch=options.max_batch).cases
    print(json.dumps({case.key: measure(case.signature, options.device) for case in cases}))
